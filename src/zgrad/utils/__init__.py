"""Utilities, under the names that PyTorch gives them."""

from zgrad.utils import data

__all__ = ["data"]
