"""Selecting the CPU or GPUs for networks. No other module decides this."""

import platform
from functools import cache
from typing import Literal

from plantflow.runtime.context import get_context
from plantflow.runtime.errors import UserError
from plantflow.runtime.gpu_check import check_gpus
from plantflow.runtime.progress import log_message
from plantflow.runtime.resources import count_cores

_log_once = cache(log_message)


def get_device_type() -> Literal["cpu", "cuda"]:
    """Resolve compute.device. A card that is present but unusable is reported with its cause."""
    requested_device = get_context().compute.device
    if requested_device == "cpu":
        return "cpu"
    check = check_gpus()
    if requested_device == "cuda" and not check.usable_indices:
        cause = " ".join(check.problems) or "There is no CUDA device. Check nvidia-smi."
        raise UserError(f"compute.device is 'cuda'. {cause} Or set compute.device to 'cpu'.")
    for problem in check.problems:
        _log_once(f"{problem} Continuing {'without it' if check.usable_indices else 'on the CPU'}.")
    return "cuda" if check.usable_indices else "cpu"


def count_gpus() -> int:
    return len(check_gpus().usable_indices)


def describe_hardware() -> str:
    if get_context().compute.scheduler:
        return "a Dask cluster"
    machine = f"{platform.system()} {platform.machine()}, {count_cores()} cores"
    if get_device_type() == "cpu":
        return machine
    import torch

    return ", ".join([machine, *map(torch.cuda.get_device_name, check_gpus().usable_indices)])
