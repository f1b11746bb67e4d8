"""The order in which a tensor's dimensions lie in memory."""

import enum
from typing import Any

import numpy as np

from zgrad.backends.storage import Array, empty, empty_like


class MemoryFormat(enum.Enum):
    """Row-major; as the source is; or with the channels of (N, C, ...) images innermost."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()

    def __repr__(self) -> str:
        return f"zgrad.{self.name}"

    __str__ = __repr__


CONTIGUOUS, PRESERVE = MemoryFormat.contiguous_format, MemoryFormat.preserve_format
_RANKS = {MemoryFormat.channels_last: 4, MemoryFormat.channels_last_3d: 5}


def _order(op: str, array: Array, form: MemoryFormat) -> tuple[int, ...]:
    """The dimensions, from the outermost in."""
    if form is CONTIGUOUS:
        return tuple(range(array.ndim))
    if _RANKS.get(form) != array.ndim:
        raise RuntimeError(f"{op}: memory_format {form!r} does not suit shape {list(array.shape)}")
    return (0, *range(2, array.ndim), 1)


def lies_in(op: str, array: Array, form: MemoryFormat) -> bool:
    if form is CONTIGUOUS:
        return array.flags.c_contiguous
    fits = _RANKS.get(form, array.ndim) == array.ndim
    return fits and array.transpose(_order(op, array, form)).flags.c_contiguous


def blank_in(op: str, array: Array, dtype: np.dtype[Any], form: MemoryFormat) -> Array:
    """An uninitialised array of `array`'s shape."""
    if form is PRESERVE:
        return empty_like(array, dtype)
    if form is CONTIGUOUS:
        return empty(array.shape, dtype)
    order = _order(op, array, form)
    return empty([array.shape[dim] for dim in order], dtype).transpose(np.argsort(order))
