"""Estimates of time, memory and disk space, and checks against the available resources."""

import shutil
from dataclasses import dataclass

from plantflow.runtime.context import get_context
from plantflow.runtime.errors import UserError
from plantflow.runtime.resources import get_available_memory


@dataclass(frozen=True)
class Cost:
    """The cost of one fit on one core or the GPU, with sizes in bytes. A sum runs in sequence."""

    seconds: float = 0
    memory: float = 0
    disk: float = 0
    gpu_memory: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(
            self.seconds + other.seconds,
            max(self.memory, other.memory),
            self.disk + other.disk,
            max(self.gpu_memory, other.gpu_memory),
        )


def require_disk_space(required_bytes: float, purpose: str, remedy: str) -> None:
    """Raise UserError if the project's file system has less than `required_bytes` free."""
    if required_bytes > (free_bytes := shutil.disk_usage(get_context().directory).free):
        raise UserError(
            f"{purpose} needs about {format_bytes(required_bytes)} of disk, "
            f"and {format_bytes(free_bytes)} are free. Free some space, or {remedy}."
        )


def count_concurrent_fits(cost: Cost, purpose: str) -> int:
    """Return the number of fits of `cost` that the available memory allows, or raise if zero."""
    free_bytes = get_available_memory()
    if cost.memory > free_bytes:
        raise UserError(
            f"{purpose} needs about {format_bytes(cost.memory)} of memory, "
            f"and {format_bytes(free_bytes)} are free. "
            "Choose a smaller network or size, fewer trainable blocks, or a balancer's cap."
        )
    return int(free_bytes // max(cost.memory, 1))


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:.0f} MB"


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:.0f} seconds"
