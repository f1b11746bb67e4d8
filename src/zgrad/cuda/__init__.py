"""Lets a script that looks for a GPU fall back to the CPU."""

import importlib
from typing import TYPE_CHECKING

__all__ = [
    "amp", "device_count", "empty_cache", "is_available", "is_bf16_supported", "manual_seed",
    "manual_seed_all",
]  # fmt: skip


def is_available() -> bool:
    """Always false."""
    return False


def is_bf16_supported() -> bool:
    """Always false, since it asks about a GPU."""
    return False


def device_count() -> int:
    """Always zero."""
    return 0


def manual_seed(seed: int) -> None:
    """Seed the generators of the GPUs, of which there are none."""
    int(seed)


manual_seed_all = manual_seed


def empty_cache() -> None:
    """Free the cached memory of the GPUs, of which there are none."""


if TYPE_CHECKING:
    from zgrad.cuda import amp
else:

    def __getattr__(name: str) -> object:
        if name != "amp":
            raise AttributeError(f"module 'zgrad.cuda' has no attribute {name!r}")
        return importlib.import_module("zgrad.cuda.amp")
