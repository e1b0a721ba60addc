"""Check balancers on rare classes, and folds and rejections on repeated shots without leaf ids.

python benchmarks/small_data.py DATA WORK [--part balancers|shots] [--seed N]
"""

import argparse
import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from plantflow import Predictor

BALANCERS = "none", "class_weights", "oversample", "flip", "smote", "borderline_smote", "adasyn"
CLASSIFIERS = "ridge", "logistic", "svm"


def copy_images(table: pd.DataFrame, directory: Path) -> Path:
    """Copy each `file` of `table` into a directory for its `label`."""
    for row in table.itertuples():
        (directory / row.label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(row.file, directory / row.label / row.file.name)
    return directory


def create_project(directory: Path, train: pd.DataFrame, *options: str | Path) -> Path:
    images, project = copy_images(train, directory / "train"), directory / "project"
    command = ["plantflow", "init", project, "--study", "quick", "--images", images, *options]
    subprocess.run(command, check=True)
    return project


def compare_balancers(data: Path, work: Path, rng: np.random.Generator) -> None:
    """Train on 200 healthy apple images and 15 of each disease, and score the rest."""
    table = pd.read_csv(data / "apple/labels.csv").rename(columns={"labels": "label"})
    table = table[~table.label.str.contains(" ")].sample(frac=1, random_state=rng)
    table["file"] = [data / "apple/photos" / name for name in table.image]
    is_train = table.groupby("label").cumcount() < np.where(table.label == "healthy", 200, 15)
    holdout = copy_images(table[~is_train], work / "holdout")
    project, yaml = create_project(work, table[is_train], "--holdout", holdout), YAML(typ="safe")
    params = yaml.load(project / "params.yaml")
    features = params["experiments"]["quick"]["model"]["features"]
    params["split"]["run"] = 3
    params["experiments"] = {
        f"{balancer}-{classifier}": {
            "preprocess": "raw",
            "balance": balancer,
            "model": {"features": features, "classifier": classifier},
        }
        for balancer in BALANCERS
        for classifier in CLASSIFIERS
    }
    (project / "params.yaml").write_text(json.dumps(params))
    subprocess.run(["dvc", "repro", "evaluate"], cwd=project, check=True, capture_output=True)
    summary = pd.read_parquet(project / "reports/summary.parquet")
    summary[["balancer", "classifier"]] = summary.experiment.str.split("-", expand=True)
    print((100 * summary.pivot_table("holdout_aca", "balancer", "classifier")).round(1))


def check_repeated_shots(data: Path, work: Path, rng: np.random.Generator) -> None:
    """Train on 14 potato leaves a class and a misfiled non-leaf, and predict 40 other leaves."""
    table = pd.read_csv(data / "potato-leaves.csv").sample(frac=1, random_state=rng)
    table["file"] = [data / "potato" / path for path in table.path]
    leaf_numbers = table.groupby("label").group.transform(lambda groups: groups.factorize()[0])
    train, other = table[leaf_numbers < 14], table[leaf_numbers.between(14, 53)]
    stray, *non_leaves = rng.permutation(np.array(sorted((data / "not-a-leaf").iterdir())))
    misfiled = pd.DataFrame({"file": [stray], "label": "Potato___healthy"})
    project = create_project(work, pd.concat([train, misfiled]))
    subprocess.run(["dvc", "repro"], cwd=project, check=True, capture_output=True)

    predictions = pd.read_parquet(project / "reports/predictions.parquet").query("part == 'test'")
    shots = train[["path", "group"]].merge(predictions[["path", "fold"]])
    pairs = shots.merge(shots, on="group").query("path_x < path_y")
    predictor = Predictor(project / "model")
    is_rejected = pd.Series([each.status != "ok" for each in predictor.predict(other.file)])
    headline = json.loads((project / "reports/metrics.json").read_bytes())
    results: dict[str, Any] = {
        "pairs of shots in one fold": (pairs.fold_x == pairs.fold_y).mean(),
        "rejected, worst class": is_rejected.groupby(other.label.to_numpy()).mean().max(),
        "rejected non-leaves": np.mean([d.status != "ok" for d in predictor.predict(non_leaves)]),
        "actual coverage": 1 - is_rejected.mean(),
        **{name: headline[name] for name in ("coverage", "aca", "aca_low", "aca_high")},
    }
    print((100 * pd.Series(results)).round(1).to_string())


PARTS = {"balancers": compare_balancers, "shots": check_repeated_shots}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("data", "work"):
        parser.add_argument(name, type=lambda path: Path(path).resolve())
    parser.add_argument("--part", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    for part in options.part:
        work = options.work / f"{part}-{options.seed}"
        PARTS[part](options.data, work, np.random.default_rng(options.seed))


if __name__ == "__main__":
    main()
