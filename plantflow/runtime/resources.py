"""The cores and memory that this process may use, within its container's or SLURM job's limits."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")

# The limit file, the usage file and the key of reclaimable bytes in memory.stat, for cgroup
# versions 2 and 1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


@cache
def count_cores() -> int:
    """Return the smallest of the CPU affinity, the cgroup quotas and the SLURM allocation."""
    limits = [os.process_cpu_count() or 1]
    for directory in _list_cgroups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match [word for name in names for word in _read_words(directory / name)]:
            case [quota, period] if quota.isdigit():  # no limit is spelt "max" or "-1"
                limits.append(math.ceil(int(quota) / int(period)))
    if allocated_cores := _get_slurm_value("CPUS_ON_NODE"):
        limits.append(allocated_cores)
    return min(limits)


def get_available_memory() -> int:
    """Return the bytes that can be allocated before the machine or any limit is exhausted."""
    limits = [psutil.virtual_memory().available]
    for directory in _list_cgroups("memory"):
        for limit_name, usage_name, reclaimable_key in _MEMORY_FILES:
            match _read_words(directory / limit_name) + _read_words(directory / usage_name):
                case [limit, usage] if limit.isdigit():
                    words = _read_words(directory / "memory.stat")
                    statistics = dict(zip(words[::2], words[1::2], strict=True))
                    limits.append(int(limit) - int(usage) + int(statistics.get(reclaimable_key, 0)))
    per_core_megabytes = _get_slurm_value("MEM_PER_CPU") * _get_slurm_value("CPUS_ON_NODE")
    if megabytes := _get_slurm_value("MEM_PER_NODE") or per_core_megabytes:
        limits.append(megabytes * 2**20 - psutil.Process().memory_info().rss)
    return max(min(limits), 0)


def _list_cgroups(controller: str) -> Iterator[Path]:
    """Yield the directory of this process's cgroup and of each ancestor. All their limits apply."""
    if not CGROUP_MEMBERSHIP_FILE.exists():  # only Linux has cgroups
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text("utf-8").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative_path = Path(path.lstrip("/"))
            for ancestor in (relative_path, *relative_path.parents):
                yield CGROUP_ROOT / controllers / ancestor


def _read_words(file: Path) -> list[str]:
    return file.read_text("utf-8").split() if file.is_file() else []


def _get_slurm_value(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}", 0))
