"""Parallel work whose results do not depend on the number of workers.

The number of threads that one item gets never depends on the workers. That would change the order
of its floating-point sums, and so the last digits of its result.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

from threadpoolctl import threadpool_limits

from plantflow.runtime import cluster
from plantflow.runtime.context import get_context
from plantflow.runtime.devices import count_gpus
from plantflow.runtime.locks import acquire_any
from plantflow.runtime.progress import track_progress

_holds_core = ContextVar("holds_core", default=False)


def map_in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], max_workers: int | None = None
) -> Iterator[R]:
    """Yield results in order, prefetching only a few. Nested calls run in the calling thread."""
    if _holds_core.get():
        return map(function, items)
    worker_count = get_context().worker_count

    def call_on_core(item: T) -> R:
        with _holds_core.set(True), _acquire_core():
            return function(item)

    return _map_in_context(call_on_core, items, min(worker_count, max_workers or worker_count))


def _map_in_context[T, R](
    function: Callable[[T], R], items: Iterable[T], thread_count: int
) -> Iterator[R]:
    context = get_context()

    def call_in_context(item: T) -> R:
        with context.activate():
            return function(item)

    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(call_in_context, items, buffersize=4 * thread_count)


def _acquire_core() -> AbstractContextManager:
    context = get_context()
    if not (directory := context.core_lock_directory):
        return nullcontext()
    return acquire_any([directory / f"{index}.lock" for index in range(context.worker_count)])


def limit_library_threads() -> AbstractContextManager:
    """Limit BLAS, in all threads, and OpenMP, in the calling thread, to one thread per call."""
    # A limit reaches only libraries that are loaded, and this loads SciPy's BLAS and OpenMP.
    import sklearn  # noqa: F401

    return threadpool_limits(1)


@dataclass(frozen=True)
class Concurrency:
    """How many folds may run at once on this machine."""

    fold_count: int  # as the host's memory allows
    slots_per_gpu: int = 0  # 0 if the folds train nothing on a GPU

    def run_fold[T, R](self, function: Callable[[T], R], fold: T) -> R:
        with limit_library_threads():
            if not self.slots_per_gpu:
                return function(fold)
            from plantflow.runtime.gpu_slots import run_in_slot

            return run_in_slot(lambda: function(fold), self.slots_per_gpu)


def map_folds[T, R](
    function: Callable[[T], R],
    folds: Sequence[T],
    title: str,
    get_concurrency: Callable[[], Concurrency],
) -> list[R]:
    """Run each fold on the Dask cluster if compute.scheduler names one, and otherwise here."""
    if get_context().compute.scheduler:
        results = cluster.map_on_cluster(lambda f: get_concurrency().run_fold(function, f), folds)
        return list(track_progress(results, title, len(folds)))
    # Also around all folds, so that one that ends does not lift the BLAS limit for the others.
    with limit_library_threads():
        results = _map_locally(function, folds, get_concurrency())
        return list(track_progress(results, title, len(folds)))


def _map_locally[T, R](
    function: Callable[[T], R], folds: Sequence[T], concurrency: Concurrency
) -> Iterator[R]:
    run_fold = partial(concurrency.run_fold, function)
    if concurrency.slots_per_gpu:
        # These threads mostly wait for the GPU. They hold no core, so all cores can load images.
        slot_count = concurrency.slots_per_gpu * count_gpus()
        thread_count = min(slot_count, concurrency.fold_count, get_context().worker_count)
        return _map_in_context(run_fold, folds, thread_count)
    if concurrency.fold_count == 1 or len(folds) == 1:
        return map(run_fold, folds)
    return map_in_threads(run_fold, folds, concurrency.fold_count)
