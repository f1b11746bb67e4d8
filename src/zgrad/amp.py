"""Automatic mixed precision, as in `torch.amp`."""

from zgrad.core.autocast import autocast

__all__ = ["autocast"]
