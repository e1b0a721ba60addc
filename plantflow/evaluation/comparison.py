"""Comparing experiments, selecting one, and a headline score without selection bias."""

from collections.abc import Collection
from typing import Any

import pandas as pd

from plantflow.evaluation import significance
from plantflow.evaluation.calibration import compute_calibration_scores
from plantflow.evaluation.detection import compute_detection_scores
from plantflow.tasks.predictions import get_task, select_known_classes


def compute_fold_metrics(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row per experiment, fold, split, metric and class (null if overall)."""
    keys, task = ["experiment", "fold", "part"], get_task(predictions)
    splits = select_known_classes(predictions).groupby(keys, sort=False)
    tables = {key: _to_long_format(*task.compute_scores(rows)) for key, rows in splits}
    return pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)


def _to_long_format(overall: dict[str, float], by_class: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "metric": [*overall, *by_class.columns.repeat(len(by_class))],
            "label": pd.array([None] * len(overall) + [*by_class.index] * by_class.shape[1], "str"),
            "value": [*overall.values(), *by_class.to_numpy().T.ravel()],
        }
    )


def select_experiment(predictions: pd.DataFrame) -> str:
    """Return the experiment with the best validation score. Loss, then order, breaks a tie."""
    task, validation = get_task(predictions), predictions[predictions.part == "validation"]
    ranks = {}
    for name, rows in validation.groupby("experiment", sort=False):
        scores, _ = task.compute_scores(rows)
        ranks[name] = -round(scores[task.primary_metric], 12), scores["log_loss"]
    return min(ranks, key=ranks.__getitem__, default=predictions.experiment.iloc[0])


def select_headline_predictions(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return, for each fold, the test predictions of the experiment that its validation selects."""
    return pd.concat(
        fold[(fold.experiment == select_experiment(fold)) & (fold.part == "test")]
        for _, fold in predictions.groupby("fold")
    )


def compute_pooled_scores(predictions: pd.DataFrame) -> dict[str, Any]:
    task = get_task(predictions)
    overall, _ = task.compute_scores(predictions)
    low, high = task.compute_interval(predictions)
    metric = task.primary_metric
    return {metric: overall[metric], f"{metric}_low": low, f"{metric}_high": high, **overall}


def summarize_experiments(
    predictions: pd.DataFrame,
    metrics: pd.DataFrame,
    failure_causes: dict[str, str | None],
    healthy_classes: Collection[str],
    size_ratios: pd.Series,
) -> pd.DataFrame:
    """Return one row per experiment, from its pooled predictions or the cause of its failure."""
    task, rows = get_task(predictions), {}
    metric = task.primary_metric
    for name, table in select_known_classes(predictions).groupby("experiment", sort=False):
        splits = dict(iter(table.groupby("part")))
        row = compute_pooled_scores(splits["test"])
        for split in ("validation", "holdout"):
            score = (
                task.compute_scores(splits[split])[0][metric] if split in splits else float("nan")
            )
            row[f"{split}_{metric}"] = score
        row |= compute_calibration_scores(table)
        rows[name] = row | compute_detection_scores(splits["test"], healthy_classes)
    fold_scores = significance.get_fold_scores(metrics)
    summary = pd.DataFrame.from_dict(rows, orient="index")
    summary[f"{metric}_std"] = fold_scores.std()
    summary["mean_rank"] = significance.run_kruskal_wallis(fold_scores)[0]
    tests = significance.compare_with_baseline(fold_scores, size_ratios)
    summary = summary.join(
        tests.rename(columns={"low": "difference_low", "high": "difference_high"})
    )
    summary = summary.reindex(list(failure_causes)).reset_index(names="experiment")
    return summary.assign(
        selected=summary.experiment == select_experiment(predictions),
        status=["failed" if cause else "ok" for cause in failure_causes.values()],
        cause=pd.array(list(failure_causes.values()), "str"),
    )


def compute_class_scores(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return one row per experiment and class, from the pooled test predictions."""
    task, tables = get_task(predictions), {}
    for name, test in predictions[predictions.part == "test"].groupby("experiment", sort=False):
        counts = test.groupby("label").agg(photos=("path", "nunique"), groups=("group", "nunique"))
        interval = task.compute_class_intervals(test)[["low", "high"]].add_prefix("recall_")
        tables[name] = counts.join([task.compute_scores(test)[1], interval])
    return pd.concat(tables, names=["experiment"]).reset_index()
