"""The `data` block of params.yaml."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from plantflow.runtime.options import Options

UNSET_PATH = "data/none"

OptionalPath = Annotated[
    str | None, AfterValidator(lambda path: None if path == UNSET_PATH else path)
]


class DataSettings(Options):
    """The locations of the images and of their labels."""

    images: str = Field(description="The images: a directory or a zip archive.")
    labels: OptionalPath = Field(
        None, description="A label table. With `data/none`, directory names are the classes."
    )
    label_column: str | None = Field(None, description="The table's class column.")
    group_column: str | None = Field(None, description="The table's leaf, plant or plot id.")
    group_pattern: re.Pattern[str] | None = Field(
        None, description="A regular expression that captures the group from an image's path."
    )
    groups: OptionalPath = Field(
        None, description="A corrected copy of reports/groups.csv, or `data/none`."
    )
    classes: dict[str, str | None] = Field(
        {}, description="New names for classes or `*` patterns; null excludes a class."
    )
    holdout: OptionalPath = Field(
        None, description="External images, scored but never trained on, or `data/none`."
    )
    size: int = Field(256, ge=32, le=1024, description="Shorter edge of a decoded image, in px.")

    @property
    def paths(self) -> dict[str, Path]:
        """The input paths that are set, by option name."""
        keys = "images", "holdout", "labels", "groups"
        return {key: Path(value) for key in keys if (value := getattr(self, key))}

    def resolve_paths(self, project_directory: Path) -> Self:
        """Return a copy whose paths are absolute."""
        absolute_paths = {key: str(project_directory / path) for key, path in self.paths.items()}
        return self.model_copy(update=absolute_paths)
