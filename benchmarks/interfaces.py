"""Time each user operation through each interface that offers it."""

import shutil
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
from measure import ImageCollection, measure_command, measure_disk_usage

from plantflow.inference.predictor import Predictor
from plantflow.runtime.files import remove_path

DVC_COMMAND, FLOW_COMMAND = ("dvc", "repro"), ("plantflow", "run")


def measure_interfaces(
    collection: ImageCollection, study: str, work_directory: Path
) -> Iterator[dict]:
    remove_path(work_directory)
    # Copied, because 1% of the images are withheld and added later.
    collection = replace(
        collection, directory=shutil.copytree(collection.directory, work_directory / "images")
    )
    files = sorted(file for file in collection.directory.rglob("*") if file.is_file())
    withheld_files = {
        file: file.rename(work_directory / f"withheld-{index}")
        for index, file in enumerate(files[1::101])
    }
    projects = {
        "dvc repro": (DVC_COMMAND, work_directory / "by-dvc"),
        "flow": (FLOW_COMMAND, work_directory / "by-flow"),
    }

    def make_row(operation: str, interface: str, cost: dict) -> dict:
        return {"what": f"{study}: {operation}", "through": interface, **cost}

    for interface, (command, project) in projects.items():
        yield make_row(
            "init", "command line", measure_command(*collection.get_init_command(project, study))
        )
        yield make_row(
            "prepare", "command line", measure_command("plantflow", "prepare", cwd=project)
        )
        yield make_row("first run", interface, _measure_with_disk_usage(command, project))
        stages = pd.read_parquet(project / "reports/timings.parquet").groupby("stage").seconds
        for stage, seconds in stages.sum().items():
            yield make_row(f"stage {stage}", interface, {"seconds": seconds})
        yield make_row("nothing to do", interface, measure_command(*command, cwd=project))
    for file, withheld_path in withheld_files.items():
        withheld_path.rename(file)
    for interface, (command, project) in projects.items():
        yield make_row("1% more photos", interface, _measure_with_disk_usage(command, project))

    project = work_directory / "by-dvc"
    subcommands: dict[str, list[str | Path]] = {
        "scores": ["scores"],
        "predict one photo": ["predict", files[0]],
        "predict the folder": [
            "predict",
            collection.directory,
            "--out",
            work_directory / "diagnoses.parquet",
        ],
        "one heat map": ["predict", files[0], "--heat-maps", work_directory / "heat"],
        "publish": ["publish", "--force"],
        "retrain": ["retrain", "published/latest", work_directory / "retrained"],
    }
    for operation, arguments in subcommands.items():
        yield make_row(
            operation, "command line", measure_command("plantflow", *arguments, cwd=project)
        )

    predictor = Predictor(project / "model")
    for operation, function in {
        "load the model": lambda: Predictor(project / "model"),
        "predict one photo": lambda: predictor.predict(files[0]),
        "predict the folder": lambda: predictor.predict(collection.directory),
        "one heat map": lambda: predictor.heat_map(files[0]),
    }.items():
        yield make_row(operation, "Python", _time_call(function))


def _measure_with_disk_usage(command: tuple[str, ...], project: Path) -> dict[str, float]:
    initial_bytes = measure_disk_usage(project)
    return measure_command(*command, cwd=project) | {
        "added_mb": (measure_disk_usage(project) - initial_bytes) / 1e6
    }


def _time_call(function: Callable[[], object]) -> dict[str, float]:
    start_time = time.perf_counter()
    function()
    return {"seconds": time.perf_counter() - start_time}
