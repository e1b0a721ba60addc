"""Checkpoints, from which training resumes after the process is killed."""

import time
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from plantflow.runtime import memo
from plantflow.runtime.files import remove_path, remove_temporary_paths, write_atomically

# Limits the checkpoint frequency, since an epoch on a GPU can take less time than a save.
MIN_WORK_TO_SAVE_RATIO = 20


class Checkpoint:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._next_save_time = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        """Return the saved state, or None if it is missing or corrupt."""
        # The file is a zip archive with a checksum for each tensor, which torch.load ignores.
        with suppress(Exception), zipfile.ZipFile(self._file) as archive:
            return None if archive.testzip() else load_state(self._file)
        return None

    def is_due(self) -> bool:
        """Return whether `MIN_WORK_TO_SAVE_RATIO` times the last save's duration has elapsed."""
        return time.monotonic() >= self._next_save_time

    def save(self, state: dict[str, Any]) -> None:
        start_time = time.monotonic()
        with write_atomically(self._file) as temporary_path:
            _save_state(state, temporary_path)
        end_time = time.monotonic()
        self._next_save_time = end_time + MIN_WORK_TO_SAVE_RATIO * (end_time - start_time)


def get_or_train(kind: str, key: str, train: Callable[[Checkpoint], dict[str, Any]]) -> Path:
    """Return the path of the memoized state for `key`, calling `train` on a cache miss.

    The checkpoint is stored under the same key, so it resumes only the same data, settings and
    code.
    """

    def write_entry(directory: Path) -> None:
        remove_temporary_paths(checkpoint_path)
        _save_state(train(Checkpoint(checkpoint_path)), directory / "state.pt")

    checkpoint_path = memo.get_directory() / kind / f"{key}.resume"
    entry = memo.get_or_compute(kind, key, write_entry)
    remove_path(checkpoint_path)
    return entry / "state.pt"


def load_state(file: Path) -> dict[str, Any]:
    return torch.load(file, map_location="cpu", weights_only=True)


def _save_state(state: dict[str, Any], file: Path) -> None:
    # With a Python file object, a full disk raises OSError and the archive omits the file name.
    with file.open("wb") as stream:
        try:
            torch.save(state, stream)
        except RuntimeError as error:
            raise error.__context__ or error from None
