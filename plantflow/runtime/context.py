"""The project that work belongs to, and the resources that it may use.

Stages and commands take a `ProjectContext` as an argument and activate it. The library code below
them reads the active one with `get_context`, so that a method's signature need not carry it. The
active context is local to a thread, so one process can work on several projects at once.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from plantflow.runtime.compute import ComputeSettings
from plantflow.runtime.resources import count_cores

PLUGIN_DIRECTORY = Path("plugins")
# Names a directory of lock files, one per core, that concurrent stages share.
CORE_LOCKS_VARIABLE = "PLANTFLOW_SHARED_CORES"


@dataclass(frozen=True)
class ProjectContext:
    """`project / "reports"` is a path inside the project. All paths here are absolute."""

    directory: Path
    compute: ComputeSettings
    memo_directory: Path
    plugin_directory: Path | None  # None allows no plug-in file to run
    core_lock_directory: Path | None = None

    @classmethod
    def create(cls, directory: str | Path, compute: ComputeSettings | None = None) -> Self:
        """Return the context of a project directory, with the `PLANTFLOW_*` variables applied."""
        directory = Path(directory).resolve()
        core_locks = os.environ.get(CORE_LOCKS_VARIABLE)
        return cls(
            directory,
            (compute or ComputeSettings()).apply_overrides(os.environ),
            directory / os.environ.get("PLANTFLOW_MEMO", ".plantflow/memo"),
            directory / PLUGIN_DIRECTORY,
            directory / core_locks if core_locks else None,
        )

    def __truediv__(self, relative_path: str | Path) -> Path:
        return self.directory / relative_path

    @property
    def worker_count(self) -> int:
        return self.compute.workers or count_cores()

    @contextmanager
    def activate(self) -> Iterator[Self]:
        with _active_context.set(self):
            yield self


_active_context: ContextVar[ProjectContext] = ContextVar("active_context")


def get_context() -> ProjectContext:
    """Return the active context, or that of the working directory if none is active."""
    return _active_context.get(None) or ProjectContext.create(Path.cwd())
