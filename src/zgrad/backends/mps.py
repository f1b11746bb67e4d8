"""Lets a script that looks for Apple's GPU fall back to the CPU."""

from zgrad.backends.cuda import is_built
from zgrad.backends.cudnn import is_available

__all__ = ["is_available", "is_built"]
