"""The table that traces each synthetic sample to its fit and its parents."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.models.data import FitData

SAMPLES_FILE = "samples.parquet"
# Contact sheets of samples: one file per class, named by the class's index.
SHEETS_DIRECTORY = "sheets"

_PARENT_COLUMNS = "parent", "second_parent"


def write_sample_table(
    data: FitData,
    output_directory: Path,
    targets: np.ndarray,
    parent_indices: np.ndarray,
    details: Mapping[str, np.ndarray],
) -> None:
    """`parent_indices`, of shape (sample_count, 0 to 2), are written as the parents' paths."""
    parent_paths = data.train.table.path.to_numpy()[parent_indices.T]
    parents = dict(zip(_PARENT_COLUMNS, parent_paths, strict=False))
    columns = {"fit": data.name, "label": data.task.decode_targets(targets), **parents, **details}
    pd.DataFrame(columns).to_parquet(output_directory / SAMPLES_FILE)
