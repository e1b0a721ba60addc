import json
import zipfile
from pathlib import Path

import pytest

from plantflow.images.fetch import fetch_dataset
from plantflow.runtime.errors import UserError
from tests.project import run_command


def write_zip(path, names):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, name)


def list_files(directory):
    return sorted(
        path.relative_to(directory).as_posix()
        for path in Path(directory).rglob("*")
        if path.is_file()
    )


def test_beans_merges_the_three_splits():
    for split in ("train", "validation", "test"):
        names = [
            f"{split}/healthy/{split}.jpg",
            f"__MACOSX/{split}/healthy/x.jpg",
            f"{split}/../x.jpg",
        ]
        write_zip(f"hub/data/{split}.zip", names)
    assert "Makerere" in run_command("plantflow", "fetch", "beans", "--mirror", "hub")
    assert list_files("data/beans/images") == [
        f"healthy/{split}.jpg" for split in ("test", "train", "validation")
    ]


def test_plantvillage_extracts_color_images_and_leaf_ids():
    image_paths = ["Potato___healthy/a___RS_HL 1830 copy 2.JPG", "Potato___healthy/b___RS_HL 9.JPG"]
    write_zip(
        "hub/data.zip",
        [f"raw/{kind}/{path}" for kind in ("color", "grayscale") for path in image_paths],
    )
    Path("hub/leaf_grouping").mkdir()
    leaf_map = {"rs_hl 1830": ["Strawberry___healthy:::22.0", "Potato___healthy:::12.0"]}
    Path("hub/leaf_grouping/leaf-map.json").write_text(json.dumps(leaf_map))
    fetch_dataset("plantvillage", Path("pv"), Path("hub"))
    assert list_files("pv/images") == image_paths
    assert Path("pv/images", image_paths[0]).read_text().startswith("raw/color")
    assert Path("pv/labels.csv").read_text().splitlines()[1:] == [
        f"{image_paths[0]},Potato___healthy,Potato___healthy:::12.0",
        f"{image_paths[1]},Potato___healthy,",
    ]


def test_all_files_come_from_one_recorded_revision():
    repository = Path("cache/datasets--AI-Lab-Makerere--beans")
    (repository / "refs").mkdir(parents=True)
    for reference, commit in {"main": "a" * 40, "v1": "b" * 40}.items():
        (repository / "refs" / reference).write_text(commit)
        for split in ("train", "validation", "test"):
            archive_file = repository / f"snapshots/{commit}/data/{split}.zip"
            write_zip(archive_file, [f"{split}/{reference}/{split}.jpg"])
    env = {"HF_HUB_CACHE": "cache", "HF_HUB_OFFLINE": "1"}
    run_command("plantflow", "fetch", "beans", "--to", "newest", env=env)
    run_command("plantflow", "fetch", "beans", "--to", "pinned", "--revision", "v1", env=env)
    assert Path("newest/REVISION.txt").read_text() == "a" * 40 + "\n"
    assert Path("pinned/REVISION.txt").read_text() == "b" * 40 + "\n"
    assert list_files("pinned/images") == ["v1/test.jpg", "v1/train.jpg", "v1/validation.jpg"]
    with pytest.raises(UserError, match="--mirror has none"):
        fetch_dataset("beans", Path("other"), Path("cache"), "v1")


def test_corrupt_download_leaves_no_partial_output():
    write_zip("hub/data/train.zip", ["train/healthy/1.jpg"])
    Path("hub/data/validation.zip").write_text("truncated")
    with pytest.raises(UserError, match=r"validation\.zip is corrupt"):
        fetch_dataset("beans", Path("out/beans"), Path("hub"))
    assert list_files("out") == []


def test_non_empty_output_directory_is_rejected():
    write_zip("existing/keep.zip", [])
    with pytest.raises(UserError, match="not empty"):
        fetch_dataset("beans", Path("existing"), Path("hub"))


def test_archive_with_corrupt_compressed_data_is_named():
    Path("hub/data").mkdir(parents=True)
    with zipfile.ZipFile("hub/data/train.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train/healthy/1.jpg", bytes(1000))
    with Path("hub/data/train.zip").open("r+b") as file:
        file.seek(30 + len("train/healthy/1.jpg"))  # past the entry's header
        file.write(b"\xff")
    with pytest.raises(UserError, match=r"train\.zip is corrupt"):
        fetch_dataset("beans", Path("beans"), Path("hub"))
