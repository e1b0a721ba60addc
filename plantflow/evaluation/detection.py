"""Binary scores, healthy against diseased, from the multiclass predictions."""

import re
from collections.abc import Collection, Sequence

import pandas as pd

from plantflow.runtime.errors import UserError, format_unknown_name

# Matches `unhealthy`, `non-healthy`, `not_healthy` and `LeafNotHealthy`, but not `Lebanon healthy`.
_NEGATED_HEALTHY = re.compile(
    r"(?i:unhealthy)|(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(?:un|no[nt]?)[\W_]*healthy)"
)


def find_healthy_classes(
    classes: Sequence[str], configured_names: Sequence[str] | None
) -> list[str]:
    """Return `configured_names`, or if that is None, the classes whose name says `healthy`."""
    if configured_names is None:
        return [c for c in classes if "healthy" in c.casefold() and not _NEGATED_HEALTHY.search(c)]
    for name in configured_names:
        if name not in classes:
            raise UserError(f"report.healthy: {format_unknown_name('class', name, classes)}")
    return list(configured_names)


def compute_detection_scores(
    test: pd.DataFrame, healthy_classes: Collection[str]
) -> dict[str, float]:
    """Return sensitivity, specificity and their mean, or nothing if either is undefined.

    A diseased leaf is a true positive even if the wrong disease is predicted.
    """
    is_diseased = ~test.label.isin(healthy_classes)
    is_predicted_diseased = ~test.predicted.isin(healthy_classes)
    if is_diseased.all() or not is_diseased.any():
        return {}
    sensitivity = is_predicted_diseased[is_diseased].mean()
    specificity = 1 - is_predicted_diseased[~is_diseased].mean()
    return {
        "diseased_found": sensitivity,
        "healthy_cleared": specificity,
        "detection_aca": (sensitivity + specificity) / 2,
    }
