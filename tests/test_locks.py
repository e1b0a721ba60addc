import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from plantflow.runtime.locks import ReadWriteLock, acquire_any


def test_acquire_any_takes_the_first_free_lock():
    files = [Path("a.lock"), Path("b.lock")]
    with acquire_any(files) as first, acquire_any(files) as second:
        assert (first, second) == (0, 1)
    with acquire_any(files) as index:
        assert index == 0


def test_readers_that_all_upgrade_run_their_exclusive_sections_first_and_alone():
    lock, barrier, events = ReadWriteLock(), threading.Barrier(4, timeout=30), []

    def upgrade(_):
        with lock.acquire_shared():
            barrier.wait()
            with lock.acquire_exclusive():
                events.append("enter")
                time.sleep(0.01)
                events.append("exit")
            events.append("read")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(upgrade, range(4), timeout=60))
    assert events == ["enter", "exit"] * 4 + ["read"] * 4
