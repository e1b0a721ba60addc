"""The main tables, as CSV and LaTeX for a paper."""

import pandas as pd

from plantflow.report.prose import format_percent
from plantflow.report.results import ReportData
from plantflow.runtime.text import escape_latex, format_csv


def format_tables(report: ReportData) -> dict[str, str]:
    """Return the content of each CSV and LaTeX file, by file name."""
    overall_columns = ["aca", "aca_low", "aca_high", "accuracy", "precision", "f1", "mcc", "auc"]
    class_columns = ["recall", "recall_low", "recall_high", "precision", "specificity", "f1", "auc"]
    class_scores = report.classes[
        report.classes.experiment == report.selected_experiment.experiment
    ]
    files = {}
    for name, table in {
        "comparison": report.successful_experiments[["experiment", *overall_columns]],
        "classes": class_scores[["label", "photos", "groups", *class_columns]],
    }.items():
        name += "-generated" if report.headline["generated"] else ""
        files[f"{name}.csv"] = format_csv(table, table.astype(object).fillna("").to_numpy())
        files[f"{name}.tex"] = _format_latex_table(table)
    return files


def _format_latex_table(table: pd.DataFrame) -> str:
    """Format `table` with scores in percent. The result requires the booktabs package."""
    cells = table.apply(lambda column: column.map(format_percent if column.dtype == float else str))
    header, *rows = (
        " & ".join(map(escape_latex, row)) + r" \\" for row in (cells, *cells.to_numpy())
    )
    opening = r"\begin{tabular}{l" + "r" * (table.shape[1] - 1) + "}"
    return "\n".join(
        [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""]
    )
