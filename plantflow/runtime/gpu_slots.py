"""Sharing a machine's GPUs between folds.

A slot is the right to train one fold on one card. It has a CUDA stream of its own, so the kernels
of several folds overlap. Slots are file locks, so Dask workers on one node share the cards too.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from plantflow.runtime import memo
from plantflow.runtime.gpu_check import check_gpus
from plantflow.runtime.locks import ReadWriteLock, acquire_any
from plantflow.runtime.progress import log_message

MAX_SLOTS_PER_GPU = 4
# The rest is for the images that folds keep on the device.
_TRAINING_MEMORY_FRACTION = 0.7


class _ThreadState(threading.local):
    gpu_index: int | None = None
    slot_index: int | None = None
    slot_count = 1


_thread = _ThreadState()
_running_folds = ReadWriteLock()


def count_slots(fold_bytes: float) -> int:
    """Return how many folds that need `fold_bytes` fit on the card with the least free memory."""
    free_bytes = min(map(_get_free_bytes, check_gpus().usable_indices))
    fitting_count = int(_TRAINING_MEMORY_FRACTION * free_bytes // max(fold_bytes, 1))
    return min(max(fitting_count, 1), MAX_SLOTS_PER_GPU)


def run_in_slot[R](function: Callable[[], R], slot_count: int) -> R:
    """Call `function` in the first free slot. If it runs out of memory, call it again alone."""
    # Every card's first slot comes before any card's second.
    slots = [(gpu, slot) for slot in range(slot_count) for gpu in check_gpus().usable_indices]
    with acquire_any([_get_lock_file(*slot) for slot in slots]) as index:
        gpu_index, slot_index = slots[index]
        try:
            with _enter_slot(gpu_index, slot_index, slot_count):
                return function()
        except torch.OutOfMemoryError:
            log_message(
                f"GPU {gpu_index} is out of memory. The fold will continue once it has it alone."
            )
    with ExitStack() as stack:
        for slot_index in range(MAX_SLOTS_PER_GPU):
            stack.enter_context(FileLock(_get_lock_file(gpu_index, slot_index)))
        with _enter_slot(gpu_index, 0, slot_count=1):
            return function()


def activate_gpu() -> torch.device:
    """Make the calling thread use its slot's card and stream, or the first card if it has none."""
    gpu_index = check_gpus().usable_indices[0] if _thread.gpu_index is None else _thread.gpu_index
    torch.cuda.set_device(gpu_index)
    torch.cuda.set_stream(_get_stream(gpu_index, _thread.slot_index))
    # Otherwise the backward passes of all folds queue for one thread and share its cuBLAS handle.
    torch.autograd.set_multithreading_enabled(False)
    return torch.device("cuda", gpu_index)


def get_free_slot_bytes(device: torch.device) -> int:
    """Return the calling thread's part of the card's free memory."""
    return _get_free_bytes(device.index) // _thread.slot_count


def pause_other_folds() -> AbstractContextManager[None]:
    """Wait until all other folds have ended or wait here too, and hold them back meanwhile."""
    return _running_folds.acquire_exclusive()


@contextmanager
def _enter_slot(gpu_index: int, slot_index: int, slot_count: int) -> Iterator[None]:
    _thread.gpu_index, _thread.slot_index, _thread.slot_count = gpu_index, slot_index, slot_count
    try:
        with _running_folds.acquire_shared():
            yield
    finally:
        vars(_thread).clear()


def _get_free_bytes(gpu_index: int) -> int:
    """The driver counts the unused part of PyTorch's cache as used, so add it."""
    cached_bytes = torch.cuda.memory_reserved(gpu_index) - torch.cuda.memory_allocated(gpu_index)
    return torch.cuda.mem_get_info(gpu_index)[0] + cached_bytes


@cache
def _get_stream(gpu_index: int, slot_index: int | None) -> torch.cuda.Stream:
    """Cached, because PyTorch reuses 32 streams in turn and two folds must never share one."""
    return torch.cuda.Stream(gpu_index)


def _get_lock_file(gpu_index: int, slot_index: int) -> Path:
    uuid = torch.cuda.get_device_properties(gpu_index).uuid
    return memo.get_directory() / "gpus" / f"{uuid}-{slot_index}.lock"
