"""Locks that share cores and GPUs between threads and processes."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

_POLL_INTERVAL_SECONDS = 0.01


@contextmanager
def acquire_any(lock_files: Sequence[Path]) -> Iterator[int]:
    """Hold the first free lock, waiting until there is one, and yield its index."""
    locks = [FileLock(file) for file in lock_files]
    while True:
        for index, lock in enumerate(locks):
            try:
                acquired = lock.acquire(blocking=False)
            except Timeout:
                continue
            with acquired:
                yield index
            return
        time.sleep(_POLL_INTERVAL_SECONDS)


class ReadWriteLock:
    """Many threads may hold it shared, or one exclusively. Exclusive requests have priority."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._readers: set[int] = set()
        self._writer_count = 0

    @contextmanager
    def acquire_shared(self) -> Iterator[None]:
        with self._condition:
            self._add_reader()
        try:
            yield
        finally:
            with self._condition:
                self._remove_reader()

    @contextmanager
    def acquire_exclusive(self) -> Iterator[None]:
        """A thread that holds the lock shared gives that up meanwhile, so none can deadlock."""
        with self._condition:
            was_reader = threading.get_ident() in self._readers
            self._writer_count += 1
            self._remove_reader()
            try:
                self._condition.wait_for(lambda: not self._readers)
                yield
            finally:
                self._writer_count -= 1
                self._condition.notify_all()
                if was_reader:
                    self._add_reader()

    def _add_reader(self) -> None:
        self._condition.wait_for(lambda: not self._writer_count)
        self._readers.add(threading.get_ident())

    def _remove_reader(self) -> None:
        self._readers.discard(threading.get_ident())
        self._condition.notify_all()
