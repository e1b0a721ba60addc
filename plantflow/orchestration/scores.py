"""Printing the scores of a project's last run."""

import pandas as pd

from plantflow.orchestration.repair import discard_corrupt_outputs
from plantflow.report.console import print_scores
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.errors import UserError
from plantflow.runtime.files import read_json
from plantflow.stages import integrity, layout


def print_project_scores(project: ProjectContext) -> None:
    files = layout.SUMMARY, layout.HEADLINE
    if not all((project / file).exists() for file in files):
        raise UserError("There are no scores yet. Run `dvc repro`.")
    with discard_corrupt_outputs(project.directory):
        integrity.verify_outputs(project.directory, files)
    print_scores(pd.read_parquet(project / layout.SUMMARY), read_json(project / layout.HEADLINE))
    print(f"Report: {project / layout.PAGE}")
