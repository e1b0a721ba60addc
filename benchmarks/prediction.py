"""Time `plantflow predict`, and count what a model rejects as unknown.

    python benchmarks/prediction.py MODEL DIRECTORY [DIRECTORY...]

The first directory is timed, against the model's network alone on the same cores.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from plantflow.images.scan import DirectorySource
from plantflow.runtime.onnx_session import OnnxSession
from plantflow.runtime.parallel import map_in_threads


def time_predict_command(model: Path, input_path: Path) -> tuple[pd.DataFrame, float]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_file, start_time = Path(temporary_directory, "out.csv"), time.perf_counter()
        options = "--model", model, "--out", output_file
        command: list[str | Path] = ["plantflow", "predict", input_path, *options]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start_time
        return pd.read_csv(output_file), seconds


def measure_network_rate(model: Path, count: int = 100) -> float:
    (session,) = map(OnnxSession, model.glob("*.onnx"))
    zeros, start_time = np.zeros(session.input_shape, np.uint8), time.perf_counter()
    list(map_in_threads(lambda _: session(zeros, "features"), range(count)))
    return count / (time.perf_counter() - start_time)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("directories", type=Path, nargs="+")
    options = parser.parse_args()
    timed_directory = options.directories[0]
    single_image_seconds = np.median(
        [
            time_predict_command(options.model, timed_directory / name)[1]
            for name in DirectorySource(timed_directory).image_paths[:5]
        ]
    )
    print(f"One image, in a new process: {single_image_seconds:.2f} s")
    for directory in options.directories:
        table, seconds = time_predict_command(options.model, directory)
        print(f"{directory.name}: {(table.status == 'unknown').sum()} of {len(table)} unknown")
        if directory == timed_directory:
            rate, network_rate = len(table) / seconds, measure_network_rate(options.model)
            print(
                f"  {rate:.1f} images a second, "
                f"{rate / network_rate:.0%} of the network's {network_rate:.1f}"
            )


if __name__ == "__main__":
    main()
