"""The report, as one self-contained HTML file."""

from base64 import b64encode
from typing import Any

import jinja2
import pandas as pd

from plantflow.evaluation import significance
from plantflow.evaluation.headline import describe_exported_model
from plantflow.report import gallery, paper, prose
from plantflow.report.provenance import collect_provenance, redact_paths
from plantflow.report.results import ReportData
from plantflow.runtime.text import format_yaml
from plantflow.tasks.predictions import select_known_classes

_CHANGES_PLACEHOLDER = "<!-- changes -->"
_MEDIA_TYPES = {"jpg": "image/jpeg", "svg": "image/svg+xml", "csv": "text/csv", "tex": "text/plain"}


def _encode_data_url(content: bytes | str, suffix: str) -> str:
    encoded = b64encode(content.encode() if isinstance(content, str) else content).decode()
    return f"data:{_MEDIA_TYPES[suffix]};base64,{encoded}"


def _load_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("plantflow.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=prose.format_percent,
        points=prose.format_points,
        p_value=prose.format_p_value,
        data_url=_encode_data_url,
    )
    return environment.get_template(name)


def insert_changes(page: str, comparison: object, edited_blocks: list[str]) -> str:
    """Return `page` with a section on its `comparison` with the last published run, if any."""
    section = _load_template("changes.html").render(
        comparison=comparison, edited_blocks=edited_blocks
    )
    return page.replace(_CHANGES_PLACEHOLDER, section)


def render_report(report: ReportData) -> tuple[str, dict[str, str]]:
    """Return the HTML page, and the files for a paper by name. The page embeds those too."""
    from plantflow.report import figures

    scores = significance.get_fold_scores(report.metrics)
    generated_suffix = " (generated images)" if report.headline["generated"] else ""
    max_loss = report.curves.filter(like="loss").fillna(0).to_numpy(float).max(initial=0)
    learning_plots = {
        name: figures.plot_learning_curves(curves, name, max_loss)
        for name, curves in report.curves.groupby("experiment", sort=False)
    }
    details: dict[str, dict[str, Any]] = {}
    for name, predictions in report.predictions.groupby("experiment", sort=False):
        test = predictions[predictions.part == "test"]
        plots = figures.plot_threshold_curves(test)
        details[name] = {
            "confusion": report.task.compute_confusion_matrix(test).tolist(),
            "plots": plots | {"calibration": figures.plot_calibration(predictions)},
            "errors": gallery.create_error_gallery(report, test),
        }
    fold_plot = figures.plot_fold_scores(scores, report.successful_experiments, generated_suffix)
    selected_plots = details[report.selected_experiment.experiment]["plots"]
    files = paper.format_tables(report) | {"folds.svg": fold_plot}
    files |= {f"{kind}.svg": svg for kind, svg in selected_plots.items()}
    files |= {f"learning-{name}.svg": svg for name, svg in learning_plots.items()}
    timings = report.timings[report.timings.stage.isin(["features", "synthesize", "train"])]
    excluded = report.images[report.images.status != "ok"]
    page = _load_template("page.html").render(
        report=report,
        generated_suffix=generated_suffix,
        classes=report.class_names,
        prose=prose,
        recalls=report.task.compute_class_intervals(report.headline_predictions),
        kruskal_p=significance.run_kruskal_wallis(scores)[1],
        seconds=timings.pivot(index="name", columns="stage", values="seconds"),
        model_sentences=describe_exported_model(report.headline),
        holdout=_summarize_holdout(report.holdout),
        details=details,
        learning_plots=learning_plots,
        excluded_counts=excluded.groupby(["source", "status"]).size(),
        audit_galleries=gallery.create_audit_galleries(report),
        preprocessing_gallery=gallery.create_preprocessing_gallery(report),
        files=files,
        provenance=collect_provenance(report),
        settings=format_yaml(redact_paths(report.params)),
    )
    return page, files


def _summarize_holdout(predictions: pd.DataFrame) -> dict[str, Any] | None:
    if predictions.empty:
        return None
    known = select_known_classes(predictions)
    return {"unknown": predictions.drop(known.index).label.value_counts().to_dict()}
