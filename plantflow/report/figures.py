"""The report's charts, as SVG."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from plantflow.evaluation.calibration import calibrate_test_predictions, compute_reliability
from plantflow.tasks.predictions import get_probability_columns, get_task, mark_correct

_GREEN, _GRAY = "#2d6a4f", "#b4bfb8"
_COLORS = [_GREEN, "#d55e00", "#0072b2", "#cc79a7", "#e69f00", "#56b4e9"]
_MAX_CURVE_POINTS = 60

matplotlib.rcParams.update(
    {
        "axes.spines.right": False,
        "axes.spines.top": False,
        "font.size": 9,
        "legend.fontsize": 8,
        "legend.frameon": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "plantflow",
        "text.parse_math": False,  # a class name may contain a dollar sign
    }
)


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(3.3, 2.9)).add_axes((0.17, 0.16, 0.79, 0.74))
    axes.set(title=title, xlabel=x_label, ylabel=y_label)
    return axes


def _render_svg(
    axes: Axes, legend: Mapping[str, object] | None = None, location: str = "best"
) -> str:
    if legend:
        names = ["".join(filter(str.isprintable, name)) for name in legend]
        short_names = [name if len(name) < 26 else f"{name[:10]}…{name[-14:]}" for name in names]
        axes.legend(list(legend.values()), short_names, loc=location)  # type: ignore[call-overload]
    buffer, figure = io.StringIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
    )
    return buffer.getvalue()


def plot_fold_scores(scores: pd.DataFrame, summary: pd.DataFrame, label_suffix: str) -> str:
    """Plot each fold's ACA from `scores`, and the pooled ACA and interval from `summary`."""
    axes = Figure(figsize=(6.4, 0.9 + 0.3 * len(summary)), layout="constrained").add_subplot()
    positions = np.arange(len(summary))
    for position, name in zip(positions, summary.experiment, strict=True):
        jitter = np.linspace(-0.2, 0.2, len(scores))
        axes.plot(100 * scores[name], position + jitter, ".", color=_GRAY, clip_on=False)
    axes.hlines(positions, 100 * summary.aca_low, 100 * summary.aca_high, color=_GREEN)
    axes.plot(100 * summary.aca, positions, "o", color=_GREEN)
    axes.set_yticks(positions, summary.experiment)
    axes.set(xlabel=f"ACA, %{label_suffix}", ylim=(len(summary) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
    return _render_svg(axes)


def plot_threshold_curves(test: pd.DataFrame) -> dict[str, str]:
    """Plot one-vs-rest ROC and precision-recall curves, labelling the lowest-recall classes."""
    roc_axes = _create_axes("ROC", "False-positive rate", "Recall")
    precision_axes = _create_axes("Precision and recall", "Recall", "Precision")
    recalls = mark_correct(test).groupby(test.label).mean().sort_values(kind="stable")
    columns = dict(
        zip(get_task(test).classes, get_probability_columns(get_task(test).classes), strict=True)
    )
    legend = {}
    for index, label in enumerate(recalls.index if len(recalls) > 1 else ()):
        cumulative_counts = (
            (test.label == label).groupby(-test[columns[label]]).agg(["sum", "size"]).cumsum()
        )
        true_positives, predicted_positives = cumulative_counts.to_numpy(float).T
        false_positives = predicted_positives - true_positives
        recall, fpr = true_positives / true_positives[-1], false_positives / false_positives[-1]
        precision = true_positives / predicted_positives
        # Sample both curves evenly by path length, which bounds the size of the SVG.
        path_length = recall + fpr + np.abs(np.diff(precision, prepend=1)).cumsum()
        grid = np.linspace(0, path_length[-1], _MAX_CURVE_POINTS)
        points = np.unique(np.searchsorted(path_length, grid).clip(max=len(path_length) - 1))
        is_in_legend = index < len(_COLORS)
        style: dict[str, Any] = (
            {"color": _COLORS[index], "zorder": 3} if is_in_legend else {"color": _GRAY, "lw": 0.5}
        )
        (line,) = roc_axes.plot(np.r_[0, fpr[points]], np.r_[0, recall[points]], **style)
        precision_axes.plot(recall[points], precision[points], **style)
        if is_in_legend:
            legend[label] = line
    for axes in (roc_axes, precision_axes):
        axes.set(xlim=(-0.02, 1.02), ylim=(0, 1.02))
    return {
        "roc": _render_svg(roc_axes, legend, "lower right"),
        "precision-recall": _render_svg(precision_axes),
    }


def plot_calibration(predictions: pd.DataFrame) -> str:
    """Plot one experiment's reliability diagram before and after temperature scaling."""
    axes, legend = _create_axes("Calibration", "Confidence", "Share right"), {}
    axes.plot([0, 1], [0, 1], ":", color=_GRAY)
    for title, test, color in (
        ("before", predictions[predictions.part == "test"], _GRAY),
        ("calibrated", calibrate_test_predictions(predictions), _GREEN),
    ):
        bins = compute_reliability(test)
        area = 8 + 120 * bins.image_count / len(test)
        legend[title] = axes.plot(bins.confidence, bins.accuracy, color=color)[0]
        axes.scatter(bins.confidence, bins.accuracy, area, color=color, clip_on=False)
    return _render_svg(axes, legend, "upper left")


def plot_learning_curves(curves: pd.DataFrame, title: str, max_loss: float) -> str:
    """Plot each fold's losses. Experiments share `max_loss`, so that their axes match."""
    axes, legend = _create_axes(title, "Epoch", "Loss"), {}
    for _, fold in curves.groupby("fold"):
        for split, color in (("train", _GRAY), ("validation", _GREEN)):
            if f"{split}_loss" in fold:
                (legend[split],) = axes.plot(
                    fold.epoch, fold[f"{split}_loss"], ".-", color=color, ms=3
                )
    axes.set_ylim(0, 1.05 * max_loss)
    axes.locator_params(axis="x", integer=True)
    return _render_svg(axes, legend)
