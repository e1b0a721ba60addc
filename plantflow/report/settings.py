"""The `report` block of params.yaml."""

from pydantic import Field

from plantflow.runtime.options import Options


class ReportSettings(Options):
    """Optional content of the report."""

    explain: tuple[str, ...] = Field(
        (), description="Experiments to draw heat maps for, besides the selected one."
    )
    healthy: tuple[str, ...] | None = Field(
        None, description="The healthy classes. Defaults to those with `healthy` in their name."
    )
