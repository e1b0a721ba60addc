"""Score all experiments, and select the one to export."""

import math
from pathlib import Path
from typing import Any

import pandas as pd

from plantflow.evaluation import comparison
from plantflow.evaluation.calibration import fit_temperature
from plantflow.evaluation.detection import find_healthy_classes
from plantflow.evaluation.experiment import Experiment
from plantflow.evaluation.significance import compute_effects, get_fold_scores
from plantflow.evaluation.suspects import rank_suspect_labels
from plantflow.runtime.code_fingerprint import compute_code_fingerprint
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import write_json
from plantflow.stages import layout
from plantflow.stages.failures import read_failure
from plantflow.stages.tables import write_table
from plantflow.tasks.predictions import get_task


def run_evaluate(
    project: ProjectContext, experiments: dict[str, Experiment], healthy: list[str] | None
) -> None:
    specs = {name: experiment.model_dump(mode="json") for name, experiment in experiments.items()}
    directories = {name: project / layout.get_output_directory("train", name) for name in specs}
    causes = {name: read_failure(directory) for name, directory in directories.items()}
    if all(causes.values()):
        raise UserError(f"Every experiment failed. {next(iter(causes.values()))}")
    predictions = _concatenate_tables(directories, "predictions", ["fold", "part"])
    curves = _concatenate_tables(directories, "curves", ["fold", "epoch", "kept"])
    attempts = _concatenate_tables(directories, "samples", ["accepted"])
    images = pd.read_parquet(project / layout.SPLIT_IMAGES)
    is_generated, test = bool(images.generated.any()), predictions[predictions.part == "test"]
    size_ratios = compute_size_ratios(predictions, experiments, len(images))

    metrics = comparison.compute_fold_metrics(predictions)
    healthy = find_healthy_classes(get_task(predictions).classes, healthy)
    summary = comparison.summarize_experiments(predictions, metrics, causes, healthy, size_ratios)
    summary["generated"] = is_generated
    acceptance = attempts.groupby("experiment").accepted.mean()
    summary["acceptance"] = summary.experiment.map(acceptance).astype(float)
    for path, table in {
        layout.PREDICTIONS: predictions,
        layout.METRICS: metrics,
        layout.SUMMARY: summary,
        layout.CLASSES: comparison.compute_class_scores(predictions),
        layout.SUSPECTS: rank_suspect_labels(predictions),
        layout.EFFECTS: compute_effects(
            get_fold_scores(metrics), list_factors(experiments), size_ratios
        ),
        layout.CURVES: curves,
        layout.QUALITY: _concatenate_tables(directories, "quality", ["label", "kind"]),
    }.items():
        write_table(table, project / path)

    headline = comparison.select_headline_predictions(predictions)
    selected = summary.experiment[summary.selected].item()
    scores = comparison.compute_pooled_scores(headline)
    scores["validation_aca"] = summary.validation_aca[summary.selected].item()
    scores = {name: value for name, value in scores.items() if math.isfinite(value)}
    write_json(project / layout.SCORES, {**scores, "selected": selected, "generated": is_generated})
    best_epochs = curves.epoch[(curves.experiment == selected) & curves.kept.eq(True)]
    selection = {
        "name": selected,
        "experiment": specs[selected],
        # So that DVC refits after an edit to the methods, even if no prediction changed.
        "code": compute_code_fingerprint(methods=experiments[selected]),
        "last_epoch": math.ceil(best_epochs.median()) if len(best_epochs) else None,
        "temperature": fit_temperature(test[test.experiment == selected]),
    }
    write_json(project / layout.SELECTION, selection)
    bars = summary[["experiment", "aca"]].dropna()
    bars["experiment"] += " (generated data)" * is_generated
    write_json(project / layout.PLOTS / "experiments.json", bars.to_dict("records"))
    confusion = headline[["label", "predicted"]].to_dict("records")
    write_json(project / layout.PLOTS / "confusion.json", confusion)


def compute_size_ratios(
    predictions: pd.DataFrame, experiments: dict[str, Experiment], image_count: int
) -> pd.Series:
    """Return each experiment's ratio of test images to the images that their model trained on."""
    fit_count = predictions.groupby(["experiment", "fold"]).ngroups
    sizes = predictions.part.value_counts() / fit_count
    is_refitted = pd.Series({k: v.model.refits_with_validation for k, v in experiments.items()})
    return sizes["test"] / (image_count - sizes["test"] - sizes.get("validation", 0) * ~is_refitted)


def list_factors(experiments: dict[str, Experiment]) -> dict[str, dict[str, Any]]:
    """Return each experiment's settings. A model's adaptation to a balancer counts as balancing."""
    factors = {}
    for name, experiment in experiments.items():
        model, outputs = experiment.model, experiment.balance.produces
        other_models = (other.model for other in experiments.values() if other.model != model)
        base_model = next((m for m in other_models if m.adapt_to_outputs(outputs) == model), model)
        factors[name] = experiment.model_dump(mode="json") | {"model": base_model.to_spec()}
    return factors


def _concatenate_tables(
    directories: dict[str, Path], table_name: str, leading_columns: list[str]
) -> pd.DataFrame:
    """Return one table from all experiments that have it."""
    files = {name: directory / f"{table_name}.parquet" for name, directory in directories.items()}
    tables = [pd.read_parquet(f).assign(experiment=name) for name, f in files.items() if f.exists()]
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    return table.reindex(columns=list(dict.fromkeys(["experiment", *leading_columns, *table])))
