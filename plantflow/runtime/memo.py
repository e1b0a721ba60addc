"""The memo: a local cache that experiments and runs share. Deleting it changes no result.

A key must cover all of an entry's inputs: the images' content, settings, weights and code.
"""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from plantflow.runtime.checksums import (
    compute_checksums,
    find_corrupt_files,
    read_manifest,
    write_manifest,
)
from plantflow.runtime.context import get_context
from plantflow.runtime.files import (
    create_directory_atomically,
    remove_path,
    remove_temporary_paths,
    rename_path,
)
from plantflow.runtime.progress import log_message

_LEASE_DIRECTORY = "leases"


def get_directory() -> Path:
    return get_context().memo_directory


@contextmanager
def lock_entry(kind: str, key: str) -> Iterator[Path]:
    """Yield an entry's path while holding its lock, which excludes other threads and processes."""
    entry = get_directory() / kind / key
    entry.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(entry.with_suffix(".lock")):
        remove_temporary_paths(entry)
        yield entry
        with suppress(FileNotFoundError):
            os.utime(entry)  # `evict_entries` orders entries by modification time


def get_or_compute(kind: str, key: str, write_entry: Callable[[Path], object]) -> Path:
    """Return the entry's directory. If it is missing or corrupt, `write_entry` populates it."""
    with lock_entry(kind, key) as entry:
        if not is_intact(entry):
            if entry.exists():
                log_message(f"{entry} is corrupt, and is computed again.")
            with create_directory_atomically(entry) as temporary_path:
                write_entry(temporary_path)
                write_manifest(temporary_path, compute_checksums(temporary_path))
        return entry


def is_intact(entry: Path) -> bool:
    """Return whether an entry of `get_or_compute` exists, with all its files unchanged."""
    checksums = read_manifest(entry)
    return bool(checksums) and not find_corrupt_files(entry, checksums)


@contextmanager
def protect_used_entries() -> Iterator[None]:
    """Keep all processes from deleting the entries that are used from now until the block ends."""
    file = get_directory() / _LEASE_DIRECTORY / f"{uuid.uuid4().hex}.lock"
    try:
        with FileLock(file):
            file.with_suffix(".start").touch()
            yield
    finally:
        remove_path(file.with_suffix(".start"))
        remove_path(file)


def evict_entries(max_bytes: float) -> None:
    """Delete the least recently used entries until the memo occupies at most `max_bytes`.

    A file that is hard-linked from a stage's output is not counted, as deleting it frees nothing.
    """
    sizes = {entry: _count_exclusive_bytes(entry) for entry in _list_entries()}
    excess_bytes = sum(sizes.values()) - max_bytes
    for entry, size in sizes.items():
        if excess_bytes > 0 and size and _try_delete_entry(entry):
            excess_bytes -= size


def clear_entries() -> int:
    """Delete all entries that are not in use, and return the bytes that this freed."""
    sizes = {entry: _count_exclusive_bytes(entry) for entry in _list_entries()}
    return sum(size for entry, size in sizes.items() if _try_delete_entry(entry))


def _list_entries() -> list[Path]:
    """List the entries in LRU order, ignoring other files in a user-configured directory."""
    entries = [
        path
        for path in get_directory().glob("*/*")
        if re.fullmatch(r"[0-9a-f]{32}(\.resume)?", path.name)
    ]
    return sorted(entries, key=lambda entry: entry.stat().st_mtime)


def _count_exclusive_bytes(entry: Path) -> int:
    stats = (file.stat() for file in (entry, *entry.rglob("*")) if file.is_file())
    return sum(stat.st_size for stat in stats if stat.st_nlink == 1)


def _list_lease_times() -> Iterator[float]:
    """Yield the start of each active `protect_used_entries` block."""
    for file in (get_directory() / _LEASE_DIRECTORY).glob("*.start"):
        try:
            with FileLock(file.with_suffix(".lock"), blocking=False):
                remove_path(file)  # its process was killed
        except Timeout:
            with suppress(FileNotFoundError):
                yield file.stat().st_mtime


def _try_delete_entry(entry: Path) -> bool:
    with suppress(Timeout), FileLock(entry.with_suffix(".lock"), blocking=False):
        if any(start_time <= entry.stat().st_mtime for start_time in _list_lease_times()):
            return False
        # Rename first, so that a crash cannot leave a partial entry under a valid key.
        temporary_path = entry.with_name(f".{entry.name}.removed.tmp")
        rename_path(entry, temporary_path)
        remove_path(temporary_path)
        return True
    return False
