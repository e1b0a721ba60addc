"""Limits that containers and SLURM set on cores and memory."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from plantflow.runtime import resources

MEGABYTE = 2**20


@pytest.fixture(autouse=True)
def large_machine(monkeypatch):
    monkeypatch.setattr(resources, "count_cores", resources.count_cores.__wrapped__)  # uncached
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "CGROUP_ROOT", Path("cgroup"))
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP_FILE", Path("membership"))
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)


def write_files(contents):
    for name, content in contents.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def test_a_version_2_limit_on_an_ancestor_applies():
    write_files(
        {
            "membership": "0::/job/step",
            "cgroup/job/step/cpu.max": "max 100000",
            "cgroup/job/step/memory.max": "max",
            "cgroup/job/step/memory.current": 500,
            "cgroup/job/cpu.max": "250000 100000",
            "cgroup/job/memory.max": 1000,
            "cgroup/job/memory.current": 700,
            "cgroup/job/memory.stat": "anon 500\ninactive_file 200",
        }
    )
    assert (resources.count_cores(), resources.get_available_memory()) == (3, 500)


def test_a_version_1_container_sees_its_limits_at_the_root():
    write_files(
        {
            "membership": "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n3:pids:/docker/1",
            "cgroup/cpu,cpuacct/cpu.cfs_quota_us": 200000,
            "cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
            "cgroup/memory/memory.limit_in_bytes": 1000,
            "cgroup/memory/memory.usage_in_bytes": 400,
            "cgroup/memory/memory.stat": "total_inactive_file 100",
        }
    )
    assert (resources.count_cores(), resources.get_available_memory()) == (2, 700)


@pytest.mark.parametrize("memory_variable", [("MEM_PER_NODE", "4000"), ("MEM_PER_CPU", "1000")])
def test_a_slurm_allocation_applies_without_cgroups(monkeypatch, memory_variable):
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(available=1e12))
    assert (resources.count_cores(), resources.get_available_memory()) == (64, 1e12)
    for name, value in (("CPUS_ON_NODE", "4"), memory_variable):
        monkeypatch.setenv(f"SLURM_{name}", value)
    used_bytes = resources.psutil.Process().memory_info().rss
    assert resources.count_cores() == 4
    expected = max(4000 * MEGABYTE - used_bytes, 0)
    assert resources.get_available_memory() == pytest.approx(expected, abs=50 * MEGABYTE)
