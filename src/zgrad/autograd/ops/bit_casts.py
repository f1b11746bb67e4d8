"""Reading a tensor's bits as another dtype, with the same values on either byte order.

An item that is cut into narrower ones gives its least significant part first. That is how a
little-endian host's memory lies already; a big-endian host has to make a copy.
"""

import sys

import numpy as np

from zgrad.autograd.tensor import Tensor, describe, wrap
from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.recording import on_host, recording
from zgrad.backends.storage import Array, adopt, byte_offset, retyped, settle


def bit_cast(input: Tensor, dtype: DType) -> Tensor:
    """The last dimension grows or shrinks with the item size. No gradient passes."""
    with recording(None):  # no value is read, and a replay fetches them by itself
        array = settle(input._array)
    shape, strides, size = array.shape, array.strides, dtype.itemsize
    if size != array.itemsize:
        if not shape or (strides[-1] != array.itemsize and shape[-1] > 1 and array.size):
            raise RuntimeError(
                f"view: {describe(input)} with strides {list(input.stride())} needs a dense last"
                f" dimension to become {dtype}"
            )
        row = shape[-1] * array.itemsize
        steps = [step for n, step in zip(shape, strides[:-1], strict=False) if n > 1]
        if any(count % size for count in (row, byte_offset(array), *steps)):
            raise RuntimeError(
                f"view: the rows of {describe(input)}, with strides {list(input.stride())} and"
                f" offset {input.storage_offset()}, are not whole items of {dtype}"
            )
        shape, strides = (*shape[:-1], row // size), (*strides[:-1], size)
    if array.ctypes.data % dtype.to_real().itemsize:
        raise RuntimeError(f"view: this {describe(input)} is not aligned for {dtype}; clone it")
    if sys.byteorder == "big" and input.dtype.to_real().itemsize != dtype.to_real().itemsize:
        copy = on_host(lambda x: adopt(little_endian_copy(settle(x), dtype).reshape(shape)), array)
        return wrap(copy)
    return wrap(retyped(array, dtype._numpy, shape, strides, 0))


def little_endian_copy(array: Array, dtype: DType) -> Array:
    """What a little-endian host sees, flat. It is read-only: a write would not reach `array`."""
    old, new = (f"u{each.to_real().itemsize}" for each in (BY_NUMPY[array.dtype], dtype))
    words = np.ascontiguousarray(array).reshape(-1).view(old)
    result = words.astype(f"<{old}").view(f"<{new}").astype(new).view(dtype._numpy)
    result.flags.writeable = False
    return result
