"""Detecting background bias by predicting the class from the image border alone."""

from typing import Any

import numpy as np
import pandas as pd

_MAX_IMAGE_COUNT = 3000
_FOLD_COUNT = 4
_MIN_Z_SCORE = 3
_MIN_MARGIN = 0.1  # as a fraction of 1 - chance


def probe_shortcut(manifest: pd.DataFrame, border_colors: pd.Series) -> dict[str, Any] | None:
    """Cross-validate extra trees on `border_colors`, the 8 RGB border patches of each image.

    Return `aca`, `chance` and `found`, or None if under two classes have enough groups. With k
    classes of nᵢ groups and p = 1 / k, the standard error of a chance ACA is p √Σ(p (1 − p) / nᵢ).
    """
    from sklearn.ensemble import ExtraTreesClassifier
    from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict

    manifest = manifest[manifest.groupby("label").group.transform("nunique") >= _FOLD_COUNT]
    if manifest.label.nunique() < 2:
        return None
    max_per_class = max(_MAX_IMAGE_COUNT // manifest.label.nunique(), 30)
    manifest = manifest.sort_values(["id", "label"]).groupby("label").head(max_per_class)
    forest = ExtraTreesClassifier(40, min_samples_leaf=2, class_weight="balanced", random_state=0)
    # Encode the labels as integers, since scikit-learn parses the class "0" as a number.
    labels = pd.factorize(manifest.label, sort=True)[0]
    features = np.stack(border_colors[manifest.index].tolist())
    splitter = StratifiedGroupKFold(_FOLD_COUNT)
    predictions = cross_val_predict(
        forest, features, labels, groups=manifest.group.to_numpy(), cv=splitter
    )
    aca = pd.Series(predictions == labels).groupby(labels).mean().mean()
    group_counts = manifest.groupby("label").group.nunique()
    chance = 1 / len(group_counts)
    standard_error = chance * np.sqrt((chance * (1 - chance) / group_counts).sum())
    margin = max(_MIN_Z_SCORE * standard_error, _MIN_MARGIN * (1 - chance))
    return {"aca": aca, "chance": chance, "found": bool(aca > chance + margin)}
