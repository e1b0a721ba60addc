"""The sentences that accompany the headline score, wherever it is shown."""

from collections.abc import Mapping
from typing import Any


def describe_exported_model(headline: Mapping[str, Any]) -> list[str]:
    """Return sentences on the coverage and the holdout in `headline`, which is metrics.json."""
    sentences = []
    if "coverage" in headline:
        sentences.append(
            f"Coverage is {headline['coverage']:.1%}: of new images like these, the model "
            "diagnoses that many, and reports the rest as unknown."
        )
    if "holdout_aca" in headline:
        low, high = 100 * headline["holdout_aca_low"], 100 * headline["holdout_aca_high"]
        sentences.append(
            f"On the holdout, the exported model scores {headline['holdout_aca']:.1%} ACA "
            f"({low:.1f} to {high:.1f}), "
            f"with a coverage of {headline['holdout_coverage']:.1%}."
        )
    return sentences
