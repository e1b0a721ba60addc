"""Time the handcrafted extractors at 256 px, and one fold's genetic selection.

    python benchmarks/features.py PROJECT

PROJECT has run the study `feature-fusion`.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from plantflow.features.base import EXTRACTORS
from plantflow.features.handcrafted import HandcraftedExtractor
from plantflow.images.arrays import resize_to_square
from plantflow.params import load_project
from plantflow.runtime.parallel import limit_library_threads
from plantflow.stages.inputs import create_fold_runner, read_folds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    project, params = load_project(parser.parse_args().project)
    with project.activate(), limit_library_threads(), tempfile.TemporaryDirectory() as empty_memo:
        name, experiment = next(iter(params.resolve_config().experiments.items()))
        runner = create_fold_runner(project, name, experiment, 0, project.directory)
        images = [resize_to_square(image, 256) for image in runner.dataset.images]
        for extractor_name, extractor_class in EXTRACTORS.builtin_classes.items():
            if issubclass(extractor_class, HandcraftedExtractor):
                extractor, start_time = EXTRACTORS.parse(extractor_name), time.perf_counter()
                rate = len(list(extractor.extract_all(images))) / (time.perf_counter() - start_time)
                print(f"{extractor_name}: {rate:.0f} images a second")
        with replace(project, memo_directory=Path(empty_memo)).activate():
            data, start_time = runner.list_fits(read_folds(project)[0])[0], time.perf_counter()
            experiment.model.run_shared_work(data)
        print(f"Selection on {len(data.train)} images: {time.perf_counter() - start_time:.0f} s")


if __name__ == "__main__":
    main()
