import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from plantflow.audit import matches
from plantflow.audit.alignment import AlignmentScore
from plantflow.audit.flaws import AuditSettings
from plantflow.audit.groups import assign_groups
from plantflow.audit.shortcut import probe_shortcut
from plantflow.evaluation.suspects import rank_suspect_labels
from plantflow.images.sample import write_sample
from plantflow.images.settings import DataSettings
from plantflow.runtime.context import ProjectContext
from plantflow.stages.audit import run_audit
from plantflow.stages.ingest import run_ingest
from tests.factories import make_labels, make_predictions

TRANSFORMS = {
    "resized": lambda image: image.resize((170, 170)),
    "flipped": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "rotated": lambda image: image.rotate(37, Image.Resampling.BILINEAR),
    "rotated-wide": lambda image: image.rotate(200, Image.Resampling.BILINEAR, expand=True),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.3),
    "cropped": lambda image: image.crop((20, 8, 250, 235)),
    "recompressed": lambda image: image,
}


@pytest.fixture(autouse=True)
def sample_dataset():
    write_sample(Path("photos"), {"rust": 10, "blight": 10})


def open_original(index=0):
    return Image.open(f"photos/rust/rust-{index:03}.jpg")


def audit_sample(images="photos", **data):
    project = ProjectContext.create(".")
    run_ingest(project, DataSettings(images=images, **data))
    run_audit(project, AuditSettings())
    return pd.read_parquet("reports/images.parquet").set_index("path")


def test_transformed_duplicates_are_grouped_only_with_their_original():
    for index, (name, transform) in enumerate(TRANSFORMS.items()):
        transform(open_original(index)).save(f"photos/rust/{name}.jpg", quality=60)
    groups = audit_sample().group
    for index, name in enumerate(TRANSFORMS):
        assert groups[f"rust/{name}.jpg"] == groups[f"rust/rust-{index:03}.jpg"], name
    assert groups.nunique() == 20


def test_label_conflicts_and_holdout_leakage_are_reported():
    TRANSFORMS["flipped"](open_original(0)).save("photos/blight/mislabeled.jpg")
    write_sample(Path("outside"), {"rust": 1}, seed=9)
    Path("outside/rust/rust-000.jpg").rename("outside/rust/new.jpg")
    TRANSFORMS["rotated"](open_original(1)).save("outside/rust/leaked.jpg")
    manifest = audit_sample(holdout="outside")
    assert manifest.group["blight/mislabeled.jpg"] == manifest.group["rust/rust-000.jpg"]
    assert manifest.status[["rust/new.jpg", "rust/leaked.jpg"]].tolist() == ["ok", "in_training"]
    warnings = " ".join(json.loads(Path("reports/audit.json").read_text())["warnings"])
    assert "blight/mislabeled.jpg" in warnings
    assert "1 holdout images" in warnings


def test_low_quality_images_are_flagged_but_not_excluded():
    open_original(0).filter(ImageFilter.GaussianBlur(3)).save("photos/rust/blurred.png")
    ImageEnhance.Brightness(open_original(1)).enhance(0.3).save("photos/rust/dark.png")
    open_original(2).point(lambda value: 160 + value).save("photos/rust/overexposed.png")
    manifest = audit_sample()
    assert manifest.flaw.dropna().to_dict() == {
        f"rust/{flaw}.png": flaw for flaw in ("blurred", "dark", "overexposed")
    }
    assert set(manifest.status) == {"ok"}


@pytest.mark.parametrize(("seconds", "is_grouped"), [(5, True), (50, False)])
def test_capture_time_lowers_match_threshold_and_is_not_reported(monkeypatch, seconds, is_grouped):
    monkeypatch.setattr(matches, "score_alignment", lambda *_: AlignmentScore(6, 0.2))
    for index, second in enumerate((0, seconds)):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x9003] = f"2024:06:01 10:00:{second:02}"
        open_original(index).copy().save(f"photos/rust/rust-{index:03}.jpg", exif=exif)
    manifest = audit_sample()
    assert (
        manifest.group["rust/rust-000.jpg"] == manifest.group["rust/rust-001.jpg"]
    ) == is_grouped
    assert "taken" not in manifest


def test_corrected_groups_file_overrides_detected_groups(monkeypatch):
    def find_one_match(manifest, *_):
        return pd.DataFrame({"first": [manifest.id[0]], "second": [manifest.id[1]], "kind": "leaf"})

    monkeypatch.setattr("plantflow.stages.audit.find_matches", find_one_match)
    assert audit_sample().group_known.sum() == 2
    table = pd.read_csv("reports/groups.csv", encoding="utf-8-sig").sort_values("path")
    table["group"] = ["", "", *["custom"] * 3, *[""] * 15]
    table.to_csv("corrected.csv", sep=";", index=False)
    groups = audit_sample(groups="corrected.csv").group
    assert groups.iloc[0] != groups.iloc[1]
    assert groups.value_counts()["custom"] == 3


def test_group_size_is_capped_for_leaf_matches_but_not_duplicates():
    ids = [f"{n:02}" for n in range(40)]
    manifest = pd.DataFrame({"id": ids, "source": "images", "status": "ok", "settled": False})
    manifest = manifest.assign(group=pd.Series(dtype="str"), reason=pd.Series(dtype="str"))
    chain = pd.DataFrame({"first": ids[:-1], "second": ids[1:], "kind": "leaf"})
    assert assign_groups(manifest, chain).group.value_counts().max() == 12
    assert assign_groups(manifest, chain.assign(kind="copy")).group.nunique() == 1


@pytest.mark.parametrize("class_shift", [0, 2])
def test_shortcut_probe_detects_only_class_dependent_borders(class_shift):
    labels, ids = make_labels([200, 60]), np.arange(260)
    border_colors = (
        np.random.default_rng(0).normal(size=(260, 24)) + class_shift * (labels == "a")[:, None]
    )
    result = probe_shortcut(
        pd.DataFrame({"id": ids, "group": ids, "label": labels}), pd.Series(list(border_colors))
    )
    assert result["found"] == bool(class_shift)
    assert result["aca"] == pytest.approx(1 if class_shift else 0.5, abs=0.08)


def test_suspect_labels_are_ranked_by_confidence_of_disagreement():
    table = make_predictions(list("aabb"), [[0.9, 0.1], [0.4, 0.6], [0.99, 0.01], [0.2, 0.8]])
    suspects = rank_suspect_labels(table.assign(part="test"))
    assert suspects.path.tolist() == ["2.jpg", "1.jpg", "3.jpg", "0.jpg"]
    assert suspects.suggested[0] == "a"


def write_repeated_shots(label, leaf_count):
    """Write three shots per leaf that share its colors, and no detail that could be matched."""
    rng = np.random.default_rng(len(label))
    Path("shots", label).mkdir(parents=True)
    for leaf in range(leaf_count):
        palette = rng.integers([30, 90, 20], [150, 200, 90], (4, 3), np.uint8)
        for shot in range(3):
            image = Image.fromarray(palette[rng.integers(4, size=(24, 24))]).resize((96, 96))
            image.save(f"shots/{label}/leaf{leaf}_{shot}.png")


def test_shots_without_ids_share_a_group_and_the_corrected_table_keeps_it():
    write_repeated_shots("rust", 14)
    write_repeated_shots("blight", 2)
    manifest = audit_sample("shots")
    leaves = manifest.index.str.rpartition("_").get_level_values(0)
    assert (manifest.group.groupby(leaves).nunique() == 1).filter(like="rust").mean() >= 0.75
    assert manifest.groupby("label").group.nunique().min() == 6
    assert manifest.group.value_counts().max() <= 8
    assert not manifest.group_known.any()
    assert json.loads(Path("reports/audit.json").read_text())["inferred_group_images"] > 30

    Path("reports/groups.csv").copy("corrected.csv")
    assert audit_sample("shots", groups="corrected.csv").group.equals(manifest.group)
    assert not audit_sample("shots", group_pattern=r"(\w+/leaf\d+)").group_inferred.any()


def test_holdout_affects_no_group_and_is_checked_by_group_pattern():
    expected = audit_sample().group
    write_sample(Path("outside"), {"rust": 2}, seed=9)
    Path("outside/rust/rust-000.jpg").rename("outside/rust/rust-999.jpg")
    for index in range(10):
        TRANSFORMS["flipped"](open_original(index)).save(f"outside/rust/copy{index}.jpg")
    assert audit_sample(holdout="outside").query("source == 'images'").group.equals(expected)
    manifest = audit_sample(holdout="outside", group_pattern=r"\w+-\d+").query(
        "source == 'holdout'"
    )
    assert manifest.status[["rust/rust-001.jpg", "rust/rust-999.jpg"]].tolist() == [
        "in_training",
        "ok",
    ]
