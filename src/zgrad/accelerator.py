"""Lets a script that looks for an accelerator fall back to the CPU.

IBM Z's accelerator is no device to move tensors to. See `zgrad.backends.nnpa`.
"""

from zgrad.cuda import device_count, is_available

__all__ = ["current_accelerator", "device_count", "is_available"]


def current_accelerator(check_available: bool = False) -> None:
    """Always None."""
