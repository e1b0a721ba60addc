"""The `publish` block of params.yaml."""

from pydantic import Field

from plantflow.runtime.options import Options


class PublishSettings(Options):
    """The quality gate, retention and notification. Changing these reruns no stage."""

    min_aca: float = Field(0.7, ge=0, le=1, description="Minimum headline ACA.")
    min_holdout_aca: float | None = Field(
        None, ge=0, le=1, description="Minimum ACA on the holdout; `min_aca` if not given."
    )
    min_recall: float = Field(0.5, ge=0, le=1, description="Minimum recall of every class.")
    max_photo_loss: float = Field(
        0.2, ge=0, le=1, description="Maximum fraction of a class's images lost since the last run."
    )
    keep: int = Field(14, ge=1, description="Number of published runs to keep.")
    notify: str | None = Field(
        None,
        pattern=r"^[\w-]+/[\w-]+$",
        description="A Prefect block, as `type/name`, to notify of a failed or rejected run.",
    )
