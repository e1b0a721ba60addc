"""Time ingest and audit.

python benchmarks/intake.py originals        24-megapixel JPEGs, against OpenCV's read and resize
python benchmarks/intake.py many COUNT       small generated images, through `dvc repro audit`
"""

import argparse
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
from measure import measure_command

from plantflow.images.sample import draw_leaf
from plantflow.images.settings import DataSettings
from plantflow.runtime.context import ProjectContext
from plantflow.runtime.resources import count_cores
from plantflow.stages.ingest import run_ingest

SMALL_IMAGE_SIZE = 64


def write_images(count: int, draw_image: Callable[[np.random.Generator], np.ndarray]) -> list[Path]:
    def write_image(index: int) -> Path:
        file = Path(f"images/class-{index % 4}/{index // 4000}/{index}.jpg")
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(
            str(file), draw_image(np.random.default_rng(index)), [cv2.IMWRITE_JPEG_QUALITY, 92]
        )
        return file

    with ThreadPoolExecutor(count_cores()) as pool:
        return list(pool.map(write_image, range(count)))


def time_large_images(count: int) -> None:
    noise = np.random.default_rng(0).integers(0, 14, (4000, 6000, 3), np.uint8)
    files = write_images(
        count, lambda rng: cv2.add(cv2.resize(draw_leaf("rust", rng), (6000, 4000)), noise)
    )
    start_time = time.perf_counter()
    with ThreadPoolExecutor(count_cores()) as pool:
        resize_options = {"dsize": (384, 256), "interpolation": cv2.INTER_AREA}
        list(pool.map(lambda file: cv2.resize(cv2.imread(str(file)), **resize_options), files))
    opencv_seconds, start_time = time.perf_counter() - start_time, time.perf_counter()
    with ProjectContext.create(".").activate() as project:
        run_ingest(project, DataSettings(images="images"))
    ingest_seconds = time.perf_counter() - start_time
    print(
        f"{count} files of {files[0].stat().st_size / 1e6:.1f} MB: "
        f"ingest {count / ingest_seconds:.1f} a second, OpenCV {count / opencv_seconds:.1f}; "
        f"{opencv_seconds / ingest_seconds:.1f} times"
    )


def time_many_images(count: int) -> None:
    write_images(
        count,
        lambda rng: cv2.resize(
            rng.integers(0, 255, (12, 12, 3), np.uint8), (SMALL_IMAGE_SIZE,) * 2
        ),
    )
    subprocess.run(["plantflow", "init", "p", "--images", "images", "--study", "quick"], check=True)
    params = Path("p/params.yaml")
    params.write_text(re.sub(r"size: \d+", f"size: {SMALL_IMAGE_SIZE}", params.read_text()))
    cost = measure_command("dvc", "repro", "audit", cwd=Path("p"))
    print(f"{count} images: {cost['seconds']:.0f} s, peak {cost['peak_gb']:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["originals", "many"])
    parser.add_argument("count", type=int, nargs="?", default=40)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        {"originals": time_large_images, "many": time_many_images}[options.kind](options.count)


if __name__ == "__main__":
    main()
