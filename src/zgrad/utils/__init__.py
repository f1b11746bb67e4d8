"""Utilities, under the names that PyTorch gives them."""

from zgrad.utils import checkpoint, data

__all__ = ["checkpoint", "data"]
