"""How many CPUs the process may really use. Threads beyond a cgroup's quota only get throttled."""

import os
from collections.abc import Iterator
from pathlib import Path

from zgrad.backends.cgroups import cgroup_folders, limit_in


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, capped by every cgroup quota above the process."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, min([cpus, *cpu_quotas(root)]))


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    for folder in cgroup_folders("cpu", root):
        version_1 = folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        if len(numbers := limit_in(folder / "cpu.max") or limit_in(*version_1)) == 2:
            yield numbers[0] // numbers[1]
