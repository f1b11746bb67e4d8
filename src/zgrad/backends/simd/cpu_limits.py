"""How many CPUs the process may really use. Threads beyond a cgroup's quota only get throttled."""

import os
from collections.abc import Iterator
from pathlib import Path


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs in the affinity mask, capped by every cgroup quota above the process."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, min([cpus, *cpu_quotas(root)]))


def cpu_quotas(root: Path = Path("/")) -> Iterator[int]:
    # A container may see its own cgroup at the top of the mount, so that is always tried.
    memberships = ["0::/", "0:cpu:/", *_read(root / "proc/self/cgroup").splitlines()]
    for membership in memberships:
        controllers, _, path = membership.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 has one file. Version 1 has two, under the controller's own mount.
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            place = root / "sys/fs/cgroup" / controllers / folder
            numbers = " ".join(_read(place / file) for file in files).split()
            if len(numbers) == 2 and all(n.isdecimal() and int(n) for n in numbers):
                yield int(numbers[0]) // int(numbers[1])


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
