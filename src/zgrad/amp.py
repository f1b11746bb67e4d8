"""Automatic mixed precision, as in `torch.amp`."""

from zgrad.autograd.autocast import autocast

__all__ = ["autocast"]
