"""Running a study and reading its results from Python, in any working directory."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pandas as pd

from plantflow.inference.predictor import Predictor
from plantflow.orchestration.commands import run_dvc, run_module
from plantflow.orchestration.dvc_state import describe_staleness
from plantflow.orchestration.repair import discard_corrupt_outputs
from plantflow.publishing.published_runs import resolve_run_directory
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import read_json
from plantflow.runtime.progress import log_message
from plantflow.runtime.text import unescape_formula
from plantflow.stages import integrity, layout


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """The results of a finished run, as they were when it was loaded.

    Each table of `reports/` is a DataFrame under its file's name; docs/results.md has the columns.

    Attributes:
        directory: The project or the published run.
        headline: The content of metrics.json, such as `aca`, `aca_low`, `aca_high` and `selected`.
        is_stale: Whether the project's images or settings have changed since, or a run has failed.
    """

    directory: Path
    headline: dict[str, Any]
    is_stale: bool
    images: pd.DataFrame
    matches: pd.DataFrame
    groups: pd.DataFrame
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    summary: pd.DataFrame
    classes: pd.DataFrame
    effects: pd.DataFrame
    curves: pd.DataFrame
    quality: pd.DataFrame
    suspects: pd.DataFrame
    holdout: pd.DataFrame
    timings: pd.DataFrame

    @property
    def report_file(self) -> Path:
        return self.directory / layout.PAGE

    def load_predictor(self, plugins: str | Path | None = None) -> Predictor:
        """Return the exported model. `plugins` is passed on to `Predictor`."""
        return Predictor(self.directory / layout.MODEL, plugins)

    def __repr__(self) -> str:
        scores = self.headline
        return f"Run('{self.directory}', aca={scores['aca']:.3f}, selected='{scores['selected']}')"


def load_run(directory: str | Path = ".") -> Run:
    """Read the results of a project, or of a published run such as `published/latest`.

    Example:
        >>> load_run("my-study").summary[["experiment", "aca"]]
    """
    directory = resolve_run_directory(Path(directory).expanduser())
    names = [f.name for f in fields(Run) if f.type is pd.DataFrame and f.name != "groups"]
    files = [layout.HEADLINE, *(layout.REPORTS / f"{name}.parquet" for name in names)]
    with discard_corrupt_outputs(directory):
        integrity.verify_outputs(directory, [file for file in files if (directory / file).exists()])
    try:
        headline = read_json(directory / layout.HEADLINE)
        tables = {
            name: pd.read_parquet(directory / layout.REPORTS / f"{name}.parquet") for name in names
        }
        groups = pd.read_csv(directory / layout.GROUPS, dtype="str", keep_default_na=False)
    except FileNotFoundError as error:
        raise UserError(
            f"{directory} has no finished run: {error.filename} is missing. "
            "Call run_study, or run `dvc repro` there."
        ) from None
    is_project = (directory / ".dvc").is_dir()
    if warning := is_project and describe_staleness(ProjectContext.create(directory)):
        log_message(warning)
    return Run(directory, headline, bool(warning), groups=groups.map(unescape_formula), **tables)


def run_study(directory: str | Path = ".") -> Run:
    """Run `plantflow prepare` and `dvc repro` in a project, and return its results.

    Both run as child processes, so this process's working directory and environment are unchanged,
    and several projects can run in threads at once. Bad input raises `UserError`.
    """
    project = ProjectContext.create(Path(directory).expanduser())
    if not (project / "dvc.yaml").is_file():
        raise UserError(
            f"{project.directory} is no plantflow project. Create one with `plantflow init`."
        )
    run_module(project, "plantflow", "prepare", log=log_message)
    run_dvc(project, "repro", log=log_message)
    return load_run(project.directory)
