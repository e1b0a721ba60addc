"""The benchmark's image collections: public ones under one directory, and two derived ones."""

import shutil
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
from measure import ImageCollection

from plantflow.runtime.files import create_directory_atomically
from plantflow.runtime.parallel import map_in_threads

COLLECTION_NAMES = "beans", "coffee", "potato", "potato-tenfold", "fruit-small"


def prepare_collection(name: str, data_directory: Path, work_directory: Path) -> ImageCollection:
    if name == "coffee":
        return ImageCollection(
            name, data_directory / name, ("--label-column", "predominant_stress")
        )
    if name == "potato":
        return ImageCollection(
            name, data_directory / name, ("--labels", data_directory / "potato-leaves.csv")
        )
    if name == "beans":
        return ImageCollection(name, data_directory / name)
    derived_directory = work_directory / name
    if not derived_directory.exists():
        with create_directory_atomically(derived_directory) as directory:
            write = _write_tenfold_potato if name == "potato-tenfold" else _write_small_fruit
            write(data_directory, directory)
    labels = ("--labels", derived_directory / "labels.csv") if name == "potato-tenfold" else ()
    return ImageCollection(name, derived_directory / "images", labels)


def _write_small_fruit(data_directory: Path, output_directory: Path) -> None:
    for directory in (data_directory / "fruit").iterdir():
        (output_directory / "images" / directory.name).mkdir(parents=True)
        for file in sorted(directory.iterdir())[:12]:
            shutil.copy(file, output_directory / "images" / directory.name)


def _write_tenfold_potato(data_directory: Path, output_directory: Path) -> None:
    """Write ten rotation and brightness variants of each image, so that no file hashes repeat."""
    leaves = pd.read_csv(data_directory / "potato-leaves.csv")
    table = pd.concat(leaves.assign(source=leaves.path, variant=variant) for variant in range(10))
    table["path"] = [f"{index}.jpg" for index in range(len(table))]
    (output_directory / "images").mkdir()

    def write_image(row: Any) -> None:
        image = np.rot90(cv2.imread(str(data_directory / "potato" / row.source)), row.variant)
        image = cv2.convertScaleAbs(image, alpha=0.82 + 0.04 * row.variant)
        cv2.imwrite(str(output_directory / "images" / row.path), image)

    list(map_in_threads(write_image, table.itertuples()))
    table[["path", "label", "group"]].to_csv(output_directory / "labels.csv", index=False)
