"""The results of a run, as the report reads them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from plantflow.evaluation.comparison import select_headline_predictions
from plantflow.images.manifest import select_cross_validated
from plantflow.images.store import ArrayStore
from plantflow.tasks.base import Task
from plantflow.tasks.predictions import get_task


@dataclass(frozen=True, eq=False)
class ReportData:
    params: dict[str, Any]
    headline: dict[str, Any]
    validation: dict[str, Any]
    audit: dict[str, Any]
    decoded: ArrayStore
    preprocessed: dict[str, ArrayStore]
    # The tables of reports/, each under its file's name.
    images: pd.DataFrame
    matches: pd.DataFrame
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    classes: pd.DataFrame
    summary: pd.DataFrame
    effects: pd.DataFrame
    curves: pd.DataFrame
    quality: pd.DataFrame
    suspects: pd.DataFrame
    holdout: pd.DataFrame  # the exported model's predictions
    timings: pd.DataFrame
    training_counts: dict[str, int]  # images in the first fold's training split, by class
    sample_counts: dict[str, dict[str, int]]  # samples added to them, by experiment and class
    contact_sheets: dict[str, dict[int, bytes]]  # JPEG contact sheets, by experiment and class
    heat_maps: list[dict[str, Any]]

    @cached_property
    def usable_images(self) -> pd.DataFrame:
        """The rows of `images` that are cross-validated, which excludes the holdout."""
        return select_cross_validated(self.images)

    @cached_property
    def task(self) -> Task:
        return get_task(self.predictions)

    @cached_property
    def class_names(self) -> list[str]:
        return list(self.task.classes)

    @cached_property
    def headline_predictions(self) -> pd.DataFrame:
        return select_headline_predictions(self.predictions)

    @property
    def successful_experiments(self) -> pd.DataFrame:
        """The rows of `summary` whose status is `ok`."""
        return self.summary[self.summary.status == "ok"]

    @property
    def selected_experiment(self) -> pd.Series:
        return self.summary[self.summary.selected].iloc[0]
