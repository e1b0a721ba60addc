"""The manifest: one row per image file, as in images.parquet."""

import pandas as pd

# Followed by 12 digits of an image's id, it names a group that the user did not name.
AUTOMATIC_GROUP_PREFIX = "photo-"


def select_cross_validated(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that the folds use: those with status `ok`, outside the holdout."""
    return manifest[(manifest.source == "images") & (manifest.status == "ok")]
