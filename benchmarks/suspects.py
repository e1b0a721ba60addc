"""Swap 3% of labels at random, run a study, and count the swaps near the top of the suspect list.

python benchmarks/suspects.py IMAGES [--study NAME]
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.images.listing import list_images
from plantflow.images.settings import DataSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--study", default="default")
    options = parser.parse_args()
    table = list_images(DataSettings(images=str(options.images))).table[["path", "label"]]
    rng, classes = np.random.default_rng(0), set(table.label)
    swapped_indices = rng.choice(len(table), round(0.03 * len(table)), replace=False)
    for index in swapped_indices:
        table.loc[index, "label"] = rng.choice(sorted(classes - {table.label[index]}))
    with tempfile.TemporaryDirectory() as temporary_directory:
        labels = Path(temporary_directory, "labels.csv")
        project = Path(temporary_directory, "project")
        table.to_csv(labels, index=False)
        inputs = ["--images", options.images, "--labels", labels, "--study", options.study]
        subprocess.run(["plantflow", "init", project, *inputs], check=True)
        subprocess.run(["dvc", "repro", "evaluate"], cwd=project, check=True, capture_output=True)
        suspects = pd.read_parquet(project / "reports/suspects.parquet")
    top_paths = suspects.path.head(round(0.05 * len(suspects)))
    found_count = table.path[swapped_indices].isin(top_paths).sum()
    print(f"{found_count} of {len(swapped_indices)} swaps are in the top {len(top_paths)}")


if __name__ == "__main__":
    main()
