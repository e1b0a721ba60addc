"""Write the page for reviewers, the files for a paper and the table of timings."""

from pathlib import Path
from typing import Any

import pandas as pd

from plantflow.evaluation.sample_table import SAMPLES_FILE, SHEETS_DIRECTORY
from plantflow.images.store import ArrayStore
from plantflow.report.page import render_report
from plantflow.report.results import ReportData
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.files import read_json, write_atomically
from plantflow.runtime.progress import log_message
from plantflow.runtime.shared_directory import replace_own_files
from plantflow.stages import layout
from plantflow.stages.tables import write_table

_TABLE_NAMES = (
    *("images", "matches", "predictions", "metrics", "classes", "summary", "effects", "curves"),
    *("quality", "suspects", "holdout"),
)


def run_report(project: ProjectContext, params: dict[str, Any]) -> None:
    def get_output(stage: str, name: str | None = None) -> Path:
        return project / layout.get_output_directory(stage, name)

    timings = pd.DataFrame(map(read_json, sorted(get_output("timings").glob("*.json"))))
    images, folds = (
        pd.read_parquet(project / f) for f in (layout.SPLIT_IMAGES, layout.SPLIT_FOLDS)
    )
    data = ReportData(
        params=params,
        headline=read_json(project / layout.HEADLINE),
        validation=read_json(project / layout.VALIDATION),
        audit=read_json(project / layout.AUDIT),
        decoded=ArrayStore(project / layout.INGEST),
        preprocessed={
            name: ArrayStore(get_output("preprocess", name)) for name in params["preprocess"]
        },
        timings=timings,
        training_counts=images.label[folds.fold_0 == "train"].value_counts().to_dict(),
        sample_counts={
            name: _count_samples(get_output("synthesize", name)) for name in params["experiments"]
        },
        contact_sheets={
            name: _read_sheets(get_output("train", name)) for name in params["experiments"]
        },
        heat_maps=[
            record | {"jpeg": (get_output("explain") / record["file"]).read_bytes()}
            for record in read_json(get_output("explain") / "maps.json")
        ],
        **{
            name: pd.read_parquet(project / layout.REPORTS / f"{name}.parquet")
            for name in _TABLE_NAMES
        },
    )
    page, paper_files = render_report(data)
    write_table(timings, project / layout.TIMINGS)
    with replace_own_files(project / layout.PAPER, list(paper_files)) as directory:
        for name, content in paper_files.items():
            (directory / name).write_bytes(content.encode())
    with write_atomically(project / layout.PAGE) as temporary_path:
        temporary_path.write_bytes(page.encode())
    log_message(f"Report: {project / layout.PAGE}")


def _count_samples(synthesize_directory: Path) -> dict[str, int]:
    """Return the first fold's number of samples by class, without decoys."""
    if not (file := synthesize_directory / "fold-0" / SAMPLES_FILE).exists():
        return {}
    samples = pd.read_parquet(file)
    samples = samples[~samples.decoy] if "decoy" in samples else samples
    return samples.label.value_counts().to_dict()


def _read_sheets(train_directory: Path) -> dict[int, bytes]:
    files = sorted((train_directory / SHEETS_DIRECTORY).glob("*.jpg"))
    return {int(file.stem): file.read_bytes() for file in files}
