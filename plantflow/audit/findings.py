"""Summarizing the audit as counts and warnings."""

from typing import Any

import pandas as pd

from plantflow.images.manifest import select_cross_validated
from plantflow.runtime.errors import format_names


def select_label_conflicts(manifest: pd.DataFrame) -> pd.DataFrame:
    """Return the cross-validated rows whose duplicates have more than one label."""
    rows = select_cross_validated(manifest)
    return rows[rows.groupby("picture").label.transform("nunique") > 1]


def summarize_findings(
    manifest: pd.DataFrame, matches: pd.DataFrame, shortcut: dict | None
) -> dict[str, Any]:
    """Return the content of audit.json. `shortcut` is the result of `probe_shortcut`."""
    rows = select_cross_validated(manifest)
    same_leaf_ids = matches.loc[matches.kind == "leaf", ["first", "second"]].to_numpy().ravel()
    conflicts = select_label_conflicts(manifest)
    leaked_count = int((manifest.status == "in_training").sum())
    warnings = []
    if len(conflicts):
        warnings.append(
            f"{len(conflicts)} images are duplicates with different labels, such as "
            f"{format_names(conflicts.sort_values('picture').path, limit=2)}. "
            "Duplicates are in the same fold, but some of these labels are wrong."
        )
    if leaked_count:
        warnings.append(f"{leaked_count} holdout images match a training image and are not scored.")
    if shortcut and shortcut["found"]:
        warnings.append(
            f"The image borders alone predict the class at {shortcut['aca']:.0%} ACA, where "
            f"chance is {shortcut['chance']:.0%}. A model may depend on the background or the "
            "lighting, and score lower on images taken elsewhere."
        )
    return {
        "copies": len(rows) - rows.picture.nunique(),
        "shot_again": int(rows.id.isin(same_leaf_ids).sum()),
        "inferred_group_images": int(rows.group_inferred.sum()),
        "flaws": rows.flaw.value_counts().to_dict(),
        "known_group_share": rows.groupby("label").group_known.mean().to_dict(),
        "shortcut": shortcut,
        "warnings": warnings,
    }
