"""Child processes that are terminated, with all their descendants, when their block ends."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

_TERMINATION_TIMEOUT_SECONDS = 8

_flow_processes: set[subprocess.Popen] = set()
stop_requested = threading.Event()


@contextmanager
def start_process(
    command: Sequence[str],
    working_directory: Path,
    environment: Mapping[str, str] | None = None,
    belongs_to_flow: bool = False,
    **options: Any,
) -> Iterator[subprocess.Popen]:
    """A process that `belongs_to_flow` is also terminated by `stop_flow_processes`."""
    # Stages call `plantflow`, which must be this one even if its environment is not active.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    defaults = {"PATH": path, "PYTHONUTF8": "1", "PYTHONUNBUFFERED": "1"}
    process = subprocess.Popen(
        command,
        cwd=working_directory,
        env={**os.environ, **defaults, **(environment or {})},
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        **options,
    )
    if belongs_to_flow:
        _flow_processes.add(process)
    try:
        yield process
    finally:
        _flow_processes.discard(process)
        _terminate_process_tree(process)


def stop_flow_processes() -> None:
    stop_requested.set()
    for process in list(_flow_processes):
        _terminate_process_tree(process)


def _terminate_process_tree(process: subprocess.Popen) -> None:
    if process.poll() is not None:
        return
    with suppress(psutil.NoSuchProcess):
        tree = [psutil.Process(process.pid)]
        tree += tree[0].children(recursive=True)
        for member in tree:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        for member in psutil.wait_procs(tree, timeout=_TERMINATION_TIMEOUT_SECONDS)[1]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()
