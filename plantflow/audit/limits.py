"""The `validate` block of params.yaml."""

from pydantic import Field

from plantflow.runtime.options import Options


class ValidationSettings(Options):
    """The thresholds of the validation checks."""

    min_photos: int = Field(2, ge=2, description="A class with fewer images stops the run.")
    max_unreadable: float = Field(
        0.05, ge=0, le=1, description="A larger fraction of unreadable files stops the run."
    )
    max_unlabelled: float = Field(
        0.5, ge=0, le=1, description="A larger fraction of images with no class stops the run."
    )
    max_imbalance: float = Field(
        10, ge=1, description="A class this many times smaller than the largest is flagged."
    )
