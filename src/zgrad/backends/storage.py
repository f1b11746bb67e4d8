"""Arrays that know their Storage.

Every array that a tensor holds leads back, through NumPy's chain of bases, to a Storage that counts
the writes to its memory. Arrays from `empty` have one, views inherit it, and `adopt` gives one to
any other array without copying it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zgrad.backends import _native

Array = NDArray[Any]
Shape = tuple[int, ...]

empty = _native.empty
empty_like = _native.empty_like  # keeps the order in which the dimensions lie in memory
restride = _native.restride
storage_of = _native.storage_of
byte_offset = _native.byte_offset


def adopt(array: Array) -> Array:
    return _native.adopt(array, array.flags.writeable)


def broadcast_view(array: Array, shape: Shape) -> Array:
    """Repeat `array` to a shape that it broadcasts to, without copying."""
    new_dims = len(shape) - array.ndim
    sizes = zip(array.shape, shape[new_dims:], array.strides, strict=True)
    strides = [0] * new_dims + [stride if old == new else 0 for old, new, stride in sizes]
    return restride(array, shape, strides, 0)


def repeats_elements(array: Array) -> bool:
    """Whether several elements share one address, as they do after broadcasting."""
    if array.flags.forc:
        return False
    return any(s == 0 and n > 1 for n, s in zip(array.shape, array.strides, strict=True))


def may_clobber(target: Array, source: Array) -> bool:
    """Whether writing `target` in some order could change `source` before it has been read."""
    if not np.may_share_memory(target, source):
        return False
    same_layout = target.shape == source.shape and target.strides == source.strides
    return not (same_layout and target.ctypes.data == source.ctypes.data)
