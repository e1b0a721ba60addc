"""The table of scores for a terminal."""

from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table

from plantflow.evaluation.headline import describe_exported_model
from plantflow.report.prose import format_percent


def print_scores(summary: pd.DataFrame, headline: dict[str, Any]) -> None:
    """Print one row per experiment in `summary`, followed by the `headline` ACA."""
    table = Table("Experiment", "ACA %", "95% interval", "Accuracy %", "F1 %", box=None)
    for row in summary.itertuples():
        if row.status == "failed":
            table.add_row(row.experiment, "failed", row.cause)
            continue
        table.add_row(
            row.experiment + (" (exported)" if row.selected else ""),
            format_percent(row.aca),
            f"{format_percent(row.aca_low)} to {format_percent(row.aca_high)}",
            format_percent(row.accuracy),
            format_percent(row.f1),
        )
    console = Console(highlight=False)
    console.print(table)
    console.print(
        f"Headline ACA {format_percent(headline['aca'])}% "
        f"({format_percent(headline['aca_low'])} to {format_percent(headline['aca_high'])})"
    )
    for sentence in describe_exported_model(headline):
        console.print(sentence, soft_wrap=True)
    if headline["generated"]:
        console.print("These scores are on generated images, not on real images.")
