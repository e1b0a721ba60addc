"""Atomic file operations: a crash leaves the old state or the new, never a partial one."""

import hashlib
import json
import os
import shutil
import stat
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

# ERROR_ACCESS_DENIED and ERROR_SHARING_VIOLATION
_WINDOWS_IN_USE_ERRORS = (5, 32)
_RETRY_DELAYS_SECONDS = (0.01, 0.05, 0.2, 0.5, 1, 2, 4)


def _retry_while_in_use(operation: Callable[[], object]) -> None:
    """Windows cannot rename or delete a file that a virus scanner or an indexer has open."""
    for delay in _RETRY_DELAYS_SECONDS:
        try:
            operation()
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _WINDOWS_IN_USE_ERRORS:
                raise
        time.sleep(delay)
    operation()


def rename_path(source: Path, target: Path) -> None:
    """Rename a file or a directory, overwriting `target` if it is a file."""
    _retry_while_in_use(lambda: source.replace(target))


def remove_path(path: Path) -> None:
    """Delete a file, a symbolic link or a directory tree, if it exists."""

    def delete_path() -> None:
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path, onexc=_retry_as_writable)
            return
        try:
            path.unlink(missing_ok=True)
        except PermissionError as error:
            _retry_as_writable(os.unlink, str(path), error)

    _retry_while_in_use(delete_path)


def _retry_as_writable(function: Callable[[str], object], path: str, error: BaseException) -> None:
    """Windows cannot delete a read-only file, such as a hard link into DVC's cache."""
    if getattr(error, "winerror", None) not in _WINDOWS_IN_USE_ERRORS:
        raise error
    Path(path).chmod(stat.S_IREAD | stat.S_IWRITE)
    function(path)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename the file or directory created there to `target`.

    DVC hard-links outputs to its cache, so an in-place write would corrupt the cache.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary_path
        if temporary_path.is_dir():
            remove_path(target)
        rename_path(temporary_path, target)
    finally:
        remove_path(temporary_path)


@contextmanager
def create_directory_atomically(target: Path) -> Iterator[Path]:
    """Yield an empty directory that becomes `target` if the block succeeds.

    The block must close every file and `ArrayStore` in it, or Windows cannot rename the directory.
    """
    with write_atomically(target) as temporary_path:
        temporary_path.mkdir()
        yield temporary_path


def remove_temporary_paths(target: Path) -> None:
    """Delete the temporary paths of a killed writer of `target`. No other writer may be active."""
    for temporary_path in target.parent.glob(f".{target.name}.*.tmp"):
        remove_path(temporary_path)


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Hard-link `source` to `target`, or copy it if the file system cannot link them."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def link_directory(source: Path, target: Path, exclude: tuple[str, ...] = ()) -> None:
    """Link or copy each file under `source` whose name matches no glob pattern in `exclude`."""
    ignore = shutil.ignore_patterns(*exclude)
    shutil.copytree(source, target, ignore=ignore, copy_function=link_or_copy, dirs_exist_ok=True)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_unchanged_file(path: Path) -> str:
    """Like `hash_file`, but read a file only once until it is modified."""
    return _hash_file_version(path.resolve(), path.stat().st_mtime_ns)


@cache
def _hash_file_version(path: Path, mtime_ns: int) -> str:
    return hash_file(path)


def write_json(target: Path, content: Any) -> None:
    with write_atomically(target) as temporary_path:
        temporary_path.write_bytes(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
