"""Measurement of commands, and the projects that they run in."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from plantflow.runtime.files import remove_path


@dataclass(frozen=True)
class ImageCollection:
    name: str
    directory: Path
    options: tuple[str | Path, ...] = ()  # for `plantflow init`

    def get_init_command(self, directory: Path, study: str) -> list[str | Path]:
        source = "--images", self.directory, *self.options
        return ["plantflow", "init", directory, *source, "--study", study]

    def create_project(self, study: str, directory: Path) -> Path:
        """Create a project in `directory` and download its weights, without running a stage."""
        remove_path(directory)
        measure_command(*self.get_init_command(directory, study))
        measure_command("plantflow", "prepare", cwd=directory)
        return directory


def measure_command(*command: str | Path, cwd: Path | None = None) -> dict[str, float]:
    """Return the wall time and peak memory of `command`'s process tree, without mapped files."""
    with tempfile.TemporaryFile("w+") as log:
        start_time, peak_bytes = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=cwd, stdout=log, stderr=log)
        while process.returncode is None:
            peak_bytes = max(peak_bytes, _get_private_memory(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"{command} failed:\n{log.read()[-3000:]}")
    return {"seconds": time.perf_counter() - start_time, "peak_gb": peak_bytes / 1e9}


def _get_private_memory(pid: int) -> int:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        usages = [process.memory_info() for process in (parent, *parent.children(recursive=True))]
        return sum(usage.rss - getattr(usage, "shared", 0) for usage in usages)
    return 0


def measure_disk_usage(directory: Path) -> int:
    """Return the bytes under `directory`, counting hard-linked files once."""
    stats = (file.stat() for file in directory.rglob("*") if file.is_file())
    return sum({stat.st_ino: stat.st_size for stat in stats}.values())
