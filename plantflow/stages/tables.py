"""Writing the stages' tables."""

from pathlib import Path

import pandas as pd

from plantflow.runtime.files import write_atomically


def write_table(table: pd.DataFrame, target: Path) -> None:
    with write_atomically(target) as temporary_path:
        table.to_parquet(temporary_path, index=False)
