"""The differences between two runs."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from plantflow.evaluation.comparison import select_headline_predictions
from plantflow.images.manifest import select_cross_validated
from plantflow.runtime.files import read_json
from plantflow.tasks.intervals import Z_95
from plantflow.tasks.predictions import mark_correct


class AcaChange(NamedTuple):
    difference: float
    margin: float  # half the width of the 95% interval


@dataclass(frozen=True)
class RunReports:
    """A reports directory: the project's, or that of a published run."""

    reports: Path

    @cached_property
    def headline(self) -> dict[str, Any]:
        return read_json(self.reports / "metrics.json")

    @cached_property
    def usable_images(self) -> pd.DataFrame:
        images = pd.read_parquet(self.reports / "images.parquet")
        return select_cross_validated(images)

    @cached_property
    def correctness(self) -> pd.DataFrame:
        """The `group` and the mean headline `accuracy` of each image, by id and label."""
        test = select_headline_predictions(pd.read_parquet(self.reports / "predictions.parquet"))
        test = test.assign(
            id=test.path.map(self.usable_images.set_index("path").id),
            accuracy=mark_correct(test),
        )
        return test.groupby(["id", "label"]).agg(
            accuracy=("accuracy", "mean"), group=("group", "first")
        )

    @property
    def classes(self) -> pd.DataFrame:
        recall = self.correctness.accuracy.groupby("label").mean()
        return pd.DataFrame(
            {"image_count": self.usable_images.label.value_counts(), "recall": recall}
        )


@dataclass(frozen=True)
class RunComparison:
    previous: RunReports
    current: RunReports

    @property
    def classes(self) -> pd.DataFrame:
        table = self.previous.classes.add_suffix("_previous").join(
            self.current.classes, how="outer"
        )
        return table.fillna({"image_count_previous": 0, "image_count": 0})

    @property
    def image_counts(self) -> dict[str, int]:
        old, new = (
            run.usable_images.groupby("id").label.min() for run in (self.previous, self.current)
        )
        common_ids = old.index.intersection(new.index)
        return {
            "added": len(new) - len(common_ids),
            "removed": len(old) - len(common_ids),
            "relabelled": int((old[common_ids] != new[common_ids]).sum()),
        }

    @cached_property
    def aca_change(self) -> AcaChange | None:
        """The change in ACA on the images that both runs tested, if those span several groups."""
        paired = self.current.correctness.join(
            self.previous.correctness.accuracy.rename("previous"), how="inner"
        )
        if paired.group.nunique() < 2:
            return None
        by_class = (paired.accuracy - paired.previous).groupby("label")
        weights = 1 / by_class.transform("size") / by_class.ngroups
        residuals = weights * (paired.accuracy - paired.previous - by_class.transform("mean"))
        # Clustered by group. The floor applies if all of a class's images change alike.
        standard_error = max(np.linalg.norm(residuals.groupby(paired.group).sum()), weights.max())
        return AcaChange(float(by_class.mean().mean()), float(Z_95 * standard_error))
