"""Long-running child processes that are restarted when they stop."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from plantflow.orchestration.processes import start_process
from plantflow.runtime.progress import log_message

_MAX_QUICK_RESTARTS, _QUICK_RESTART_SECONDS = 3, 60


class Service:
    """A process with a log file. It runs until the `with` block ends."""

    process: subprocess.Popen

    def __init__(
        self,
        command: Sequence[str],
        directory: Path,
        environment: Mapping[str, str],
        log_file: Path,
    ) -> None:
        self.log_file = log_file
        self._arguments = command, directory, environment
        self._stack = ExitStack()
        self._quick_restart_count = 0

    def __enter__(self) -> Self:
        self.log_file.write_text("")
        self._start_process()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def restart_if_stopped(self) -> bool:
        """Return whether it was restarted. Raise OSError if it keeps stopping."""
        if self.process.poll() is None:
            return False
        is_quick = time.monotonic() - self._start_time < _QUICK_RESTART_SECONDS
        self._quick_restart_count = self._quick_restart_count + 1 if is_quick else 0
        if self._quick_restart_count > _MAX_QUICK_RESTARTS:
            raise OSError(f"The {self.log_file.stem} keeps stopping; {self.log_file} says why")
        log_message(f"The {self.log_file.stem} has stopped, and is restarted.")
        self._stack.close()
        self._start_process()
        return True

    def _start_process(self) -> None:
        self._start_time = time.monotonic()
        log = self._stack.enter_context(self.log_file.open("a"))
        # In its own session, so that Ctrl-C reaches only the parent, which stops services in order.
        self.process = self._stack.enter_context(
            start_process(*self._arguments, stdout=log, start_new_session=True)
        )
