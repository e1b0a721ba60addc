"""Downloading public datasets into one directory per class."""

import csv
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from plantflow.runtime.errors import UserError, format_unknown_name
from plantflow.runtime.files import create_directory_atomically
from plantflow.runtime.hub import download_hub_file
from plantflow.runtime.progress import track_progress

type DownloadFunction = Callable[[str], Path]


@dataclass(frozen=True)
class PublicDataset:
    repository: str
    attribution: str
    write_files: Callable[[DownloadFunction, Path], None]


def fetch_dataset(
    name: str, output_directory: Path, mirror: Path | None = None, revision: str | None = None
) -> PublicDataset:
    """Write `images/` in `output_directory`, and `labels.csv` if the dataset has leaf ids.

    Files are read from the directory `mirror` if it is given. Otherwise they all come from one
    commit of the hub repository, `revision` or the latest, which `REVISION.txt` records.
    """
    if name not in DATASETS:
        raise UserError(format_unknown_name("data set", name, DATASETS))
    if output_directory.exists() and any(output_directory.iterdir()):
        raise UserError(f"{output_directory} is not empty. Choose another directory with --to.")
    if mirror and revision:
        raise UserError("--revision selects a commit on the hub, and --mirror has none. Omit one.")
    dataset = DATASETS[name]

    def download_file(file: str) -> Path:
        nonlocal revision
        if mirror:
            return mirror / file
        path = download_hub_file(dataset.repository, file, repo_type="dataset", revision=revision)
        # The hub's cache stores a file as snapshots/<commit>/<file>.
        revision = path.parents[file.count("/")].name
        return path

    with create_directory_atomically(output_directory) as temporary_directory:
        dataset.write_files(download_file, temporary_directory)
        (temporary_directory / ".gitignore").write_text("*\n")
        (temporary_directory / "CREDIT.txt").write_text(dataset.attribution + "\n", "utf-8")
        if revision:
            (temporary_directory / "REVISION.txt").write_text(revision + "\n", "utf-8")
    return dataset


def _write_beans(download_file: DownloadFunction, output_directory: Path) -> None:
    for split in ("train", "validation", "test"):
        _extract_images(download_file(f"data/{split}.zip"), split, output_directory / "images")


def _write_plantvillage(download_file: DownloadFunction, output_directory: Path) -> None:
    leaf_map = json.loads(download_file("leaf_grouping/leaf-map.json").read_bytes())
    image_paths = _extract_images(download_file("data.zip"), "color", output_directory / "images")
    with (output_directory / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label", "group"])
        for path in image_paths:
            label = path.parent.name
            entries = leaf_map.get(_parse_leaf_key(path), [])
            leaf_id = next((entry for entry in entries if entry.startswith(f"{label}:::")), "")
            writer.writerow([path, label, leaf_id])


def _parse_leaf_key(path: PurePosixPath) -> str:
    name = path.stem.rpartition("___")[2].replace("_final_masked", "").lower()
    return name.partition("copy")[0].strip()


def _extract_images(archive: Path, parent_name: str, output_directory: Path) -> list[PurePosixPath]:
    """Extract each `<parent_name>/<class>/<file>` to `<output_directory>/<class>/<file>`."""
    pattern = re.compile(rf"(?:[^_.][^/]*/)*{parent_name}/([^./\\:][^/\\:]*/[^./\\:][^/\\:]*)")
    try:
        with zipfile.ZipFile(archive) as zip_file:
            matches = [match for name in zip_file.namelist() if (match := pattern.fullmatch(name))]
            for match in track_progress(matches, f"Unpacking {archive.name}", len(matches)):
                (output_directory / match[1]).parent.mkdir(parents=True, exist_ok=True)
                with (output_directory / match[1]).open("xb") as file:
                    file.write(zip_file.read(match[0]))
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"{archive.resolve()} is corrupt ({error}). Delete it and fetch again."
        ) from None
    if not matches:
        raise UserError(f"{archive} has no entry matching {parent_name}/<class>/<file>.")
    return sorted(PurePosixPath(match[1]) for match in matches)


DATASETS = {
    "beans": PublicDataset(
        "AI-Lab-Makerere/beans", "iBean, by Makerere AI Lab and NaCRRI. MIT licence.", _write_beans
    ),
    "plantvillage": PublicDataset(
        "mohanty/PlantVillage",
        "PlantVillage, by Hughes and Salathé (2015). CC BY-SA 3.0.",
        _write_plantvillage,
    ),
}
