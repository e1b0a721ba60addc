"""Finding the GPUs that can run PyTorch's kernels, and why the others cannot."""

import ctypes
import os
import warnings
from dataclasses import dataclass
from functools import cache

from plantflow.runtime.errors import get_first_line

_CUDA_ERROR_NO_DEVICE = 100
_REMEDIES = {
    "not compiled with CUDA": "Install a CUDA build of PyTorch",
    "driver": "Update the NVIDIA driver, or install a PyTorch that is built for this one",
    "no kernel image": "Install a PyTorch that is built for this card's architecture",
    "out of memory": "Stop the programs that nvidia-smi lists",
}


@dataclass(frozen=True)
class GpuCheck:
    usable_indices: tuple[int, ...] = ()
    problems: tuple[str, ...] = ()  # a cause and a remedy for each unusable card or driver


@cache
def check_gpus() -> GpuCheck:
    """Run a convolution and a matrix product on each card.

    `torch.cuda.is_available()` is not enough: it is true for a card that has no kernels in this
    build of PyTorch, and false without a cause for a driver that is too old.
    """
    if not has_nvidia_card():
        return GpuCheck()
    import torch

    usable_indices, problems = [], []
    with warnings.catch_warnings(action="ignore"):  # they repeat the errors at length
        try:
            torch.cuda.init()
        except (AssertionError, RuntimeError) as error:
            return GpuCheck((), (_describe_failure("PyTorch cannot start CUDA", error),))
        for index in range(torch.cuda.device_count()):
            try:
                ones = torch.ones(1, 8, 8, 8, device=torch.device("cuda", index))
                (torch.conv2d(ones, ones) @ ones[:, :1, :1]).sum().item()
                usable_indices.append(index)
            except RuntimeError as error:
                name = torch.cuda.get_device_name(index)
                problems.append(_describe_failure(f"GPU {index} ({name}) is unusable", error))
    return GpuCheck(tuple(usable_indices), tuple(problems))


def has_nvidia_card() -> bool:
    """Ask the driver itself, which saves machines without one the import of torch."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return driver.cuInit(0) != _CUDA_ERROR_NO_DEVICE


def _describe_failure(summary: str, error: Exception) -> str:
    cause = get_first_line(error).partition(". ")[0]
    remedies = (remedy for phrase, remedy in _REMEDIES.items() if phrase in cause)
    return f"{summary}: {cause}. {next(remedies, 'Check the card with nvidia-smi')}."
