"""Flagging blurred, dark and overexposed images, which are reported but not excluded."""

import numpy as np
import pandas as pd
from pydantic import Field

from plantflow.runtime.options import Options


class AuditSettings(Options):
    """The audit's checks and thresholds. images.parquet has each image's scores."""

    likeness: bool = Field(True, description="Group altered copies and repeated shots of a leaf.")
    infer_groups: bool = Field(
        True, description="With `likeness`, also group the closest neighbors that have no group id."
    )
    severity: bool = Field(False, description="Measure the diseased fraction of each leaf.")
    blurred: float = Field(0.35, ge=0, le=1, description="A lower `sharpness` is blurred.")
    dark: float = Field(0.2, ge=0, le=1, description="A lower `brightest` is dark.")
    overexposed: float = Field(0.6, ge=0, le=1, description="A higher `darkest` is overexposed.")


def classify_flaws(statistics: pd.DataFrame, settings: AuditSettings) -> pd.Series:
    """Return the first flaw that applies to each row of `statistics`, or NaN if none does."""
    conditions = {
        "dark": statistics.brightest < settings.dark,
        "overexposed": statistics.darkest > settings.overexposed,
        "blurred": statistics.sharpness < settings.blurred,
    }
    flaws = pd.Series(
        np.select(list(conditions.values()), list(conditions), ""), statistics.index, "str"
    )
    return flaws.where(flaws != "")
