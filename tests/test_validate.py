import pandas as pd
import pytest

from plantflow.audit.expectations import validate_manifest
from plantflow.audit.limits import ValidationSettings


def make_manifest(*blocks):
    rows = [
        {
            "source": "images",
            "status": "ok",
            "label": label,
            "group": f"{label}{index % group_count}",
            **overrides,
        }
        for label, image_count, group_count, overrides in blocks
        for index in range(image_count)
    ]
    return pd.DataFrame(rows).assign(path=[f"{index}.jpg" for index in range(len(rows))])


HEALTHY = ("healthy", 120, 120, {})
RUST = ("rust", 20, 20, {})
EXCLUDED = [("unsure", 9, 9, {"status": "left_out"}), ("other", 9, 9, {"status": "no_photo"})]


@pytest.mark.parametrize(
    ("blocks", "outcome", "message"),
    [
        ([HEALTHY], "stop", "fewer than two classes"),
        ([HEALTHY, ("rust", 1, 1, {})], "stop", "'rust' has fewer than 2 usable images"),
        ([HEALTHY, ("rust", 20, 1, {})], "stop", "'rust' has fewer than 2 groups"),
        ([HEALTHY, RUST, ("spot", 2, 2, {"status": "empty"})], "stop", "'spot'"),
        ([HEALTHY, RUST, ("rust", 9, 9, {"status": "cut_off"})], "stop", "9 files are unreadable"),
        ([(None, 9, 9, {"status": "no_label"})], "stop", "9 images have no class"),
        ([HEALTHY, ("rust", 20, 4, {})], "flag", "'rust' has fewer groups than the 10 folds"),
        ([HEALTHY, ("rust", 10, 10, {})], "flag", "'rust' is over 10 times smaller"),
        ([HEALTHY, RUST, ("new", 3, 3, {"source": "holdout"})], "flag", "3 holdout images"),
    ],
)
def test_failed_check_reports_outcome_and_message(blocks, outcome, message):
    checks = validate_manifest(
        make_manifest(*blocks), ValidationSettings(), fold_count=10, min_group_count=2
    )["checks"]
    assert message in next(check["problem"] for check in checks if check["outcome"] == outcome)
    assert outcome == "stop" or "stop" not in {check["outcome"] for check in checks}


def test_valid_manifest_passes_and_reports_imbalance_ratio():
    result = validate_manifest(
        make_manifest(HEALTHY, RUST, *EXCLUDED),
        ValidationSettings(),
        fold_count=10,
        min_group_count=2,
    )
    assert {check["outcome"] for check in result["checks"]} == {"pass"}
    assert result["imbalance_ratio"] == 6
