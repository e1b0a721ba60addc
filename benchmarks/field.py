"""Train on lab images, select a config on half of the field images, and score it on the rest.

    python benchmarks/field.py LAB FIELD PROJECT

Halves are split by group. A config's prediction is the mean of its fold models' probabilities.
"""

import argparse
import subprocess
from pathlib import Path

import pandas as pd
from ruamel.yaml import YAML

from plantflow.evaluation.comparison import compute_pooled_scores
from plantflow.evaluation.folds import SplitSettings, make_folds
from plantflow.tasks.predictions import create_prediction_table, get_probability_columns, get_task

SMALL = {"dinov2_small": {"depths": 0}}
BASE = {"timm": {"network": "vit_base_patch14_dinov2.lvd142m", "size": 224, "depths": 0}}
CLIP = {"timm": {"network": "vit_base_patch16_clip_224.openai", "depths": 0}}
CHAINS = {"raw": [], "replaced": [{"replace_background": {"views": 2}}]}
CONFIGS = {
    "small": ("raw", [SMALL]),
    "small_replaced": ("replaced", [SMALL]),
    "base": ("raw", [BASE]),
    "base_replaced": ("replaced", [BASE]),
    "both_replaced": ("replaced", [SMALL, BASE]),
    "clip": ("raw", [CLIP]),
    "base_clip": ("raw", [BASE, CLIP]),
}
PENALTIES = {"weak": 0.1, "strong": 0.001}


def predict_holdout(lab: Path, field: Path, project: Path) -> pd.DataFrame:
    if not project.exists():
        subprocess.run(
            ["plantflow", "init", project, "--images", lab, "--holdout", field], check=True
        )
    yaml = YAML(typ="safe")
    params = yaml.load(project / "params.yaml") | {"preprocess": CHAINS, "split": {"folds": 5}}
    params["experiments"] = {
        f"{name}_{penalty}": {
            "preprocess": chain,
            "model": {"features": features, "classifier": {"logistic": {"c": c}}},
        }
        for name, (chain, features) in CONFIGS.items()
        for penalty, c in PENALTIES.items()
    }
    yaml.dump(params, project / "params.yaml")
    subprocess.run(["dvc", "repro", "evaluate"], cwd=project, check=True, capture_output=True)
    return pd.read_parquet(project / "reports/predictions.parquet").query("part == 'holdout'")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("lab", "field", "project"):
        parser.add_argument(name, type=Path)
    predictions = predict_holdout(**vars(parser.parse_args()))
    task, ensembles = get_task(predictions), {}
    for name, rows in predictions.groupby("experiment"):
        mean = rows.groupby(["path", "group", "label"])[
            get_probability_columns(task.classes)
        ].mean()
        ensembles[name] = create_prediction_table(
            mean.index.to_frame(index=False), task, mean.to_numpy()
        )
    images = next(iter(ensembles.values()))
    quarters = [
        fold.test for fold in make_folds(images.label, images.group, SplitSettings(folds=4))
    ]
    halves = [[*quarters[0], *quarters[1]], [*quarters[2], *quarters[3]]]
    scores = [
        pd.DataFrame(
            {name: compute_pooled_scores(table.iloc[half]) for name, table in ensembles.items()}
        ).T
        for half in halves
    ]
    print(pd.concat([100 * half.aca for half in scores], axis=1, keys=["A", "B"]).round(1))
    for title, tuning, evaluation in zip("AB", scores, scores[::-1], strict=True):
        selected = evaluation.loc[tuning.aca.idxmax()]
        print(
            f"Selected on {title}: {selected.name}. On the other half: {selected.aca:.1%} "
            f"({selected.aca_low:.1%} to {selected.aca_high:.1%})"
        )


if __name__ == "__main__":
    main()
