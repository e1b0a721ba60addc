"""One fold of AutoGluon MultiModal, in AutoGluon's own environment.

python multimodal.py FOLD.parquet PREDICTIONS.parquet
"""

import os
import sys
import tempfile

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(fold_file: str, output_file: str) -> None:
    fold = pd.read_parquet(fold_file)
    train, validation, test = (
        fold[fold.part == split] for split in ("train", "validation", "test")
    )
    columns = ["image", "label"]
    start_cpu_seconds = sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as temporary_directory:
        predictor = MultiModalPredictor(
            label="label",
            problem_type="multiclass",
            presets="medium_quality",
            path=f"{temporary_directory}/model",
            enable_progress_bar=False,
        )
        predictor.fit(train[columns], tuning_data=validation[columns], seed=0)
        predicted = predictor.predict(test[["image"]])
    test.assign(
        predicted=predicted, cpu_seconds=sum(os.times()[:4]) - start_cpu_seconds
    ).to_parquet(output_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
