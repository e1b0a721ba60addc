"""Listing and decoding of image directories and archives in common layouts."""

import io
import os
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from plantflow.images import scan
from plantflow.images.collection import decode_listing
from plantflow.images.listing import list_images
from plantflow.images.settings import DataSettings
from plantflow.runtime.errors import UserError


def make_jpeg(seed=0):
    buffer = io.BytesIO()
    noise = np.random.default_rng(seed).integers(0, 255, (48, 48, 3), np.uint8)
    Image.fromarray(noise).save(buffer, "JPEG")
    return buffer.getvalue()


def write_files(files, root="photos"):
    contents = (
        files
        if isinstance(files, dict)
        else {name: make_jpeg(seed) for seed, name in enumerate(files)}
    )
    if str(root).endswith(".zip"):
        with zipfile.ZipFile(root, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in contents.items():
                archive.writestr(name, content)
    else:
        for name, content in contents.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_bytes(content)
    return str(root)


def list_files(files, root="photos", **data):
    return list_images(DataSettings(images=write_files(files, root), **data)).table.set_index(
        "path"
    )


def ingest_files(files, root="photos"):
    listing = list_images(DataSettings(images=write_files(files, root)))
    return decode_listing(listing, 32, Path("store")).set_index("path")


CLASSES = st.sampled_from(["0", "1", "10", "NA", "None", "late blight", "rouille é", "葉", "=a"])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    entries=st.lists(
        st.tuples(
            st.sampled_from(["train/", "Val/", "TEST/"]),
            CLASSES,
            st.sampled_from(["", "june/", "2024/plot 3/"]),
            st.sampled_from([".jpg", ".JPEG", ".Png", ".HEIC", ".v2.tif"]),
        ),
        min_size=2,
        max_size=10,
    ).filter(lambda entries: len({entry[1] for entry in entries}) > 1),
    wrapper=st.sampled_from(["", "My photos/", "export/2024/"]),
    has_splits=st.booleans(),
    root=st.sampled_from(["photos", "photos.zip"]),
)
def test_labels_are_inferred_from_any_directory_layout(entries, wrapper, has_splits, root):
    expected = {
        f"{wrapper}{split * has_splits}{label}/{subdirectory}{index}{suffix}": label
        for index, (split, label, subdirectory, suffix) in enumerate(entries)
    }
    system_files = ["__MACOSX/a/1.jpg", ".hidden/1.jpg", f"{wrapper}._1.jpg", f"{wrapper}Thumbs.db"]
    with tempfile.TemporaryDirectory() as temporary_directory:
        manifest = list_files(
            dict.fromkeys([*expected, *system_files], b""), Path(temporary_directory, root)
        )
    assert manifest.label.to_dict() == expected
    assert manifest.part.notna().all() == has_splits


@pytest.mark.parametrize("root", ["photos", "photos.zip"])
def test_label_table_is_detected_without_class_directories(root):
    table = b"id,stress,severity\n1,0,2\n2,10,1\n"
    files = {"leaf/1.jpg": b"", "leaf/2.jpg": b"", "leaf/3.jpg": b"", "dataset.csv": table}
    manifest = list_files(files, root, label_column="stress")
    assert manifest.label.dropna().tolist() == ["0", "10"]
    assert manifest.status["leaf/3.jpg"] == "no_label"


@pytest.mark.parametrize("root", ["photos", "photos.zip"])
def test_each_excluded_file_has_a_status_and_a_reason(root):
    files = {
        "a/ok.jpg": make_jpeg(),
        "a/0.jpg": b"",
        "b/cut.jpg": make_jpeg()[:1000],
        "b/x.png": b"text",
    }
    manifest = ingest_files(files | {"b/raw.NEF": b"raw", "loose.jpg": make_jpeg(1)}, root)
    assert manifest.status.to_dict() == {
        **{"a/ok.jpg": "ok", "a/0.jpg": "empty", "b/cut.jpg": "cut_off", "b/x.png": "unreadable"},
        **{"b/raw.NEF": "unsupported", "loose.jpg": "no_label"},
    }
    assert manifest.reason.isna().tolist() == (manifest.status == "ok").tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems reject such names")
def test_non_utf8_file_name_is_escaped():
    manifest = ingest_files([os.fsdecode(b"a/caf\xe9.jpg"), "b/two\nlines.jpg"])
    assert manifest.status.to_dict() == {"a/caf\\xe9.jpg": "ok", "b/two\nlines.jpg": "ok"}


def test_read_error_is_raised_and_not_cached(monkeypatch):
    read_paths, read_bytes = [], scan.DirectorySource.read_bytes

    def read_or_fail(self, path):
        read_paths.append(path)
        if len(read_paths) == 4:  # both are hashed, and the second is to be decoded
            raise OSError(5, "Input/output error")
        return read_bytes(self, path)

    monkeypatch.setattr(scan.DirectorySource, "read_bytes", read_or_fail)
    with pytest.raises(OSError, match="Input/output"):
        ingest_files(["a/1.jpg", "b/2.jpg"])
    assert set(ingest_files(["a/1.jpg", "b/2.jpg"]).status) == {"ok"}


def test_classes_are_renamed_merged_and_excluded():
    files = ["ok/1.jpg", "rust/2.jpg", "blight/3.jpg", "unsure/4.jpg"]
    manifest = list_files(files, classes={"*": "diseased", "ok": "healthy", "unsure": None}).loc[
        files
    ]
    assert manifest.label.tolist() == ["healthy", "diseased", "diseased", "unsure"]
    assert manifest.status.tolist() == ["ok", "ok", "ok", "left_out"]


def test_groups_table_overrides_group_pattern():
    files = ["a/leaf7_1.jpg", "a/leaf7_2.jpg", "a/leaf8_1.jpg", "b/other.jpg"]
    manifest = list_files(files, group_pattern=r"leaf(\d+)_")
    assert manifest.group.fillna("").tolist() == ["7", "7", "8", ""]
    Path("g.csv").write_text("path,label,group\na/leaf7_2.jpg,a,9\nb/other.jpg,b,'-8\n")
    manifest = list_files(files, group_pattern=r"leaf(\d+)_", groups="g.csv")
    assert manifest.group.fillna("").tolist() == ["7", "9", "8", "-8"]


def test_unedited_groups_table_keeps_ids_that_are_given_later():
    Path("g.csv").write_text("path,group\na/leaf7_1.jpg,\na/leaf7_2.jpg,photo-0123456789ab\n")
    files = ["a/leaf7_1.jpg", "a/leaf7_2.jpg", "b/leaf8_1.jpg"]
    manifest = list_files(files, group_pattern=r"leaf(\d+)_", groups="g.csv")
    assert manifest.group.tolist() == ["7", "7", "8"]


def test_corrected_group_follows_an_image_to_another_class_directory():
    Path("g.csv").write_text("path,group\na/1.jpg,x\na/moved.jpg,x\nc/2.jpg,y\nd/2.jpg,z\n")
    manifest = list_files(["a/1.jpg", "b/moved.jpg", "b/2.jpg"], groups="g.csv")
    expected = {"a/1.jpg": "x", "b/moved.jpg": "x", "b/2.jpg": ""}
    assert manifest.group.fillna("").to_dict() == expected


def test_single_class_holdout_ignores_subdirectories():
    holdout = write_files(["Rust/june/1.jpg", "Rust/july/2.jpg"], "outside")
    manifest = list_files(["rust/1.jpg", "ok/1.jpg"], holdout=holdout)
    assert manifest.label[manifest.source == "holdout"].tolist() == ["rust", "rust"]


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (["train/a/1.jpg", "rust/2.jpg"], {}, "'train' is a sibling of 'rust'"),
        (["1.jpg", "a.csv", "b.xlsx"], {}, "contains the tables 'a.csv', 'b.xlsx'"),
        (["notes.txt"], {}, "no images"),
        (["a/1.jpg", "b/1.jpg"], {"label_column": "x"}, "require a table"),
        (["rust/1.jpg", "b/1.jpg"], {"classes": {"rusty": "x"}}, "did you mean 'rust'"),
        (["a/1.jpg", "b/1.jpg"], {"group_pattern": "leaf"}, "matches no image"),
        (["../out.jpg"], {"root": "p.zip"}, "points outside the archive"),
        (["/tmp/out.jpg"], {"root": "p.zip"}, "points outside the archive"),
    ],
)
def test_ambiguous_or_unsafe_input_is_rejected(files, options, message):
    with pytest.raises(UserError, match=message):
        list_files(files, **options)


@pytest.mark.parametrize(
    ("limit", "value", "root"), [("MAX_FILES", 1, "photos"), ("MAX_ARCHIVE_GB", 1e-6, "p.zip")]
)
def test_file_count_and_archive_size_limits_are_enforced(monkeypatch, limit, value, root):
    monkeypatch.setattr(scan, limit, value)
    with pytest.raises(UserError, match=f"has more than {value}"):
        list_files(["a/1.jpg", "b/2.jpg"], root)


def test_corrupt_archive_raises_user_error():
    content = bytearray(Path(write_files(["a/1.jpg", "b/2.jpg"], "p.zip")).read_bytes())
    content[900] ^= 255
    Path("p.zip").write_bytes(content)
    with pytest.raises(UserError, match=r"corrupt at a/1\.jpg"):
        decode_listing(list_images(DataSettings(images="p.zip")), 32, Path("store"))
