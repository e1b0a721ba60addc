"""Run a peer on plantflow's folds, caching each finished fold.

A fold gets one thread, and its CPU time is measured. Both peers are faster with concurrent
single-threaded folds than with all cores on one fold.
"""

import hashlib
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pandas as pd

SCRIPTS = {
    "AutoGluon": Path(__file__).parent / "peers/multimodal.py",
    "timm": Path(__file__).parent / "peers/plain_timm.py",
}
AUTOGLUON = "autogluon.multimodal==1.6.3"
_PEER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    # Keeps freed tensors' pages for the next step.
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=4000000000:"
    "glibc.malloc.trim_threshold=4000000000:glibc.malloc.top_pad=268435456",
}


@cache
def install_peer(peer: str, work_directory: Path) -> Path:
    """Return the Python for `peer`. AutoGluon's pins conflict with ours, so it gets a venv."""
    if peer != "AutoGluon":
        return Path(sys.executable)
    python = work_directory / "autogluon/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", work_directory / "autogluon"], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", AUTOGLUON], check=True)
    return python


def read_fold_table(project: Path, image_directory: Path, fold: int) -> pd.DataFrame:
    split_directory = project / "work/split"
    table = pd.read_parquet(split_directory / "photos.parquet", columns=["path", "label", "group"])
    splits = pd.read_parquet(split_directory / "folds.parquet")[f"fold_{fold}"]
    return table.assign(
        part=splits, image=[str(image_directory / path) for path in table.path], fold=fold
    )


def run_fold(peer: str, table: pd.DataFrame, work_directory: Path) -> pd.DataFrame:
    """Return the fold's test rows, with `predicted` and the fit's `cpu_seconds`."""
    content = table[["path", "label", "part"]].to_csv().encode() + SCRIPTS[peer].read_bytes()
    result_file = (
        work_directory / "folds" / f"{peer}-{hashlib.sha256(content).hexdigest()[:16]}.parquet"
    )
    if not result_file.exists():
        result_file.parent.mkdir(parents=True, exist_ok=True)
        input_file, log_file, temporary_path = map(
            result_file.with_suffix, (".input", ".log", ".tmp")
        )
        table.to_parquet(input_file)
        print(f"{peer}, fold {table.fold.iloc[0]}: see {log_file}", flush=True)
        with log_file.open("w") as output:
            command = [
                install_peer(peer, work_directory),
                SCRIPTS[peer],
                input_file,
                temporary_path,
            ]
            env = os.environ | _PEER_ENVIRONMENT
            subprocess.run(command, env=env, stdout=output, stderr=output, check=True)
        temporary_path.replace(result_file)
    return pd.read_parquet(result_file)
