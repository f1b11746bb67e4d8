"""Sharing a host's cores among the ranks that run on it."""

import math
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from zgrad.backends.simd import settings
from zgrad.backends.simd.cpu_limits import cpu_quotas, usable_cpus
from zgrad.distributed.channel import mpi


def share_of_cores(
    mine: Collection[int], masks: Sequence[Collection[int]], quotas: Iterable[int]
) -> int:
    """Threads for the rank that may run on the CPUs `mine`, given those of each rank on its host.

    A CPU is divided among the ranks that may use it, so one that the launcher has bound to cores of
    its own keeps them all. A cgroup's quota is divided among all the ranks.
    """
    users = Counter(cpu for mask in masks for cpu in mask)
    share = math.floor(sum(Fraction(1, users[cpu]) for cpu in mine))
    return max(1, min([share, *(quota // len(masks) for quota in quotas)]))


def share_cores(comm: Any) -> int:
    """Set this rank's threads, unless the user has. Returns the number of ranks on its host."""
    has_affinity = hasattr(os, "sched_getaffinity")
    mine = sorted(os.sched_getaffinity(0) if has_affinity else range(os.cpu_count() or 1))
    host = comm.Split_type(mpi().COMM_TYPE_SHARED)
    highest = np.array([mine[-1]], np.int64)
    host.Allreduce(mpi().IN_PLACE, highest, mpi().MAX)
    allowed = np.zeros((host.Get_size(), highest[0] + 1), np.uint8)
    allowed[host.Get_rank(), mine] = 1
    host.Allgather(mpi().IN_PLACE, allowed)
    host.Free()

    is_default = settings.get_num_threads() == min(usable_cpus(), settings.MAX_THREADS)
    if is_default and not os.environ.get("ZGRAD_NUM_THREADS", "").strip():
        masks = [np.flatnonzero(row).tolist() for row in allowed]
        share = share_of_cores(mine, masks, cpu_quotas())
        settings.set_num_threads(min(share, settings.MAX_THREADS))
    return len(allowed)
