"""Offload to the NNPA accelerator of IBM z16 and later, or to a simulator of it."""

from zgrad.backends.nnpa.counts import OffloadCounts
from zgrad.backends.nnpa.frozen import release_host_memory
from zgrad.backends.nnpa.modes import describe, offload
from zgrad.backends.nnpa.problems import LibraryWarning, RangeWarning

__all__ = [
    "LibraryWarning",
    "OffloadCounts",
    "RangeWarning",
    "describe",
    "offload",
    "release_host_memory",
]
