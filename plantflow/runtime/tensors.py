"""Shared PyTorch utilities for devices, precision and seeds."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch

from plantflow.runtime import gpu_slots
from plantflow.runtime.context import get_context
from plantflow.runtime.devices import get_device_type
from plantflow.runtime.resources import get_available_memory

# Folds train in concurrent threads, and torch's default generator and ONNX exporter are global.
GLOBAL_STATE_LOCK = threading.RLock()


def prepare_device(thread_count: int) -> torch.device:
    """Configure the calling thread to run networks, and return their device."""
    torch.set_num_threads(thread_count)
    # By default, cuDNN selects nondeterministic kernels and rounds to TF32.
    torch.backends.cudnn.deterministic = True
    torch.backends.cudnn.allow_tf32 = False
    return gpu_slots.activate_gpu() if get_device_type() == "cuda" else torch.device("cpu")


@contextmanager
def seed_global_generator(seed: int) -> Iterator[None]:
    """Lock and seed the global generator, from which layers draw their initial weights."""
    with GLOBAL_STATE_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def create_generator(device: torch.device, *seeds: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(int(np.random.default_rng(seeds).integers(2**63)))


@cache
def get_half_dtype(device: torch.device) -> torch.dtype | None:
    """Return the 16-bit dtype that `device` computes faster than float32, or None."""
    if device.type == "cuda":
        has_native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_native_bfloat16 else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else None


def create_autocast(device: torch.device, scaled_loss: bool = False) -> torch.autocast:
    """Return an autocast context. float16 requires `scaled_loss`, or its gradients underflow."""
    half_dtype = get_half_dtype(device)
    enabled = half_dtype == torch.bfloat16 or (half_dtype is not None and scaled_loss)
    return torch.autocast(
        device.type, half_dtype if enabled else None, enabled, cache_enabled=False
    )


def get_free_memory(device: torch.device) -> int:
    """Return the free bytes of `device` that are allotted to one fit."""
    if device.type == "cuda":
        return gpu_slots.get_free_slot_bytes(device)
    return get_available_memory() // get_context().worker_count
