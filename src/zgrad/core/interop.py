"""Tensors to and from NumPy and Python values."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array, borrow, empty_like, lend, settle
from zgrad.core.tensor import Tensor, describe, wrap


def from_numpy(ndarray: Array) -> Tensor:
    """Make a tensor that shares the memory of a NumPy array.

    A write to either shows in the other. Backward cannot notice a write that is made through NumPy.

    Args:
        ndarray: An array in this machine's byte order. `zgrad.tensor` copies any other.

    Returns:
        A tensor of the array's shape and dtype.

    Example:
        >>> import numpy as np
        >>> array = np.zeros(3, np.float32)
        >>> x = zgrad.from_numpy(array)
        >>> array[0] = 5
        >>> x
        tensor([5., 0., 0.])
    """
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected a NumPy array, got {type(ndarray).__name__}")
    if not ndarray.dtype.isnative:
        raise ValueError(
            "from_numpy: the byte order is not this machine's; zgrad.tensor converts it"
        )
    if ndarray.dtype not in dtypes.BY_NUMPY:
        supported = ", ".join(d._name for d in dtypes.ALL if d is not dtypes.bfloat16)
        raise TypeError(f"from_numpy: cannot hold {ndarray.dtype}; the dtypes are {supported}")
    if not can_share(ndarray):
        raise ValueError(
            f"from_numpy: cannot share strides {ndarray.strides}, which are negative or"
            " misaligned; pass array.copy()"
        )
    plain = np.asarray(ndarray).view(dtypes.BY_NUMPY[ndarray.dtype]._numpy)
    return wrap(borrow(plain, plain.flags.writeable))


def can_share(array: Array) -> bool:
    if array.dtype not in dtypes.BY_NUMPY:
        return False
    aligned = array.ctypes.data % dtypes.BY_NUMPY[array.dtype].to_real().itemsize == 0
    return aligned and all(step >= 0 and step % array.itemsize == 0 for step in array.strides)


def values_of(tensor: Tensor) -> Array:
    """The values, to be read at once and not written. bfloat16 arrives as float32."""
    if tensor.dtype is not dtypes.bfloat16:
        return settle(tensor._array)
    wide = empty_like(tensor._array, dtypes.float32._numpy)
    kernels.copy(wide, tensor._array)
    return settle(wide)


def check_values(check: Callable[..., None], *tensors: Tensor) -> None:
    """Call `check` on the tensors' values, as every replay of a compiled step then does too."""
    arrays = (tensor._array for tensor in tensors)
    on_host(lambda *given: check(*(values_of(wrap(array)) for array in given)), *arrays)


def numpy(self: Tensor, *, force: bool = False) -> Array:
    """Return a NumPy array that shares this tensor's memory.

    NumPy has no bfloat16, so cast such a tensor with `float()` first.

    Args:
        force: Whether to allow a tensor that requires grad. Otherwise call `detach` first.

    Returns:
        An array of the same shape and dtype.

    Example:
        >>> zgrad.tensor([1.0, 2.0]).numpy()
        array([1., 2.], dtype=float32)
    """
    if self.requires_grad and not force:
        raise RuntimeError("numpy: the tensor requires grad; use tensor.detach().numpy()")
    if self.dtype is dtypes.bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16; use tensor.float().numpy()")
    return lend(self._array)


def as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    array = numpy(self)
    if copy is False and dtype is not None and array.dtype != dtype:
        raise ValueError(f"__array__: converting {self.dtype} to {dtype} needs a copy")
    return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))


def tolist(self: Tensor) -> Any:
    """Return the values as nested lists of Python numbers, or as one number if it is 0-d.

    Example:
        >>> zgrad.arange(4).view(2, 2).tolist()
        [[0, 1], [2, 3]]
    """
    return values_of(self).tolist()


def item(self: Tensor) -> Any:
    """Return the value of a tensor of one element, as a Python number.

    Example:
        >>> zgrad.tensor([1.0, 2.0]).sum().item()
        3.0
    """
    if self._array.size != 1:
        raise RuntimeError(f"item: only one element converts to a number, got {describe(self)}")
    return values_of(self).item()


def as_bool(self: Tensor) -> bool:
    if self._array.size != 1:
        raise RuntimeError(f"bool: the truth of {describe(self)} is ambiguous; use any() or all()")
    return bool(item(self))


def _real_item(op: str, tensor: Tensor) -> Any:
    number = item(tensor)
    if number.imag:
        raise RuntimeError(f"{op}: {number} is not a real number")
    return number.real


def as_complex(self: Tensor) -> complex:
    return complex(item(self))


def as_float(self: Tensor) -> float:
    return float(_real_item("float", self))


def as_int(self: Tensor) -> int:
    return int(_real_item("int", self))


def as_index(self: Tensor) -> int:
    if self.dtype._has_gradients or self._array.size != 1:
        raise TypeError(f"index: expected a single integer, got {describe(self)}")
    return operator.index(item(self))


def frombuffer(
    buffer: Any,
    *,
    dtype: dtypes.DType,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A vector over the memory of a buffer, such as a `bytearray`, in this host's byte order.

    Args:
        buffer: An object with Python's buffer protocol.
        dtype: The type of its items.
        count: How many items to take, or -1 for all.
        offset: How many bytes to skip first.
        requires_grad: Whether ops on the result are recorded.

    Example:
        >>> zgrad.frombuffer(bytearray([1, 2, 3]), dtype=zgrad.uint8, offset=1)
        tensor([2, 3], dtype=zgrad.uint8)
    """
    array = np.frombuffer(buffer, dtype._numpy, count, offset)
    if not array.flags.aligned:
        raise ValueError(
            f"frombuffer: the items must start at a multiple of {dtype.itemsize} bytes"
        )
    return wrap(borrow(array, array.flags.writeable)).requires_grad_(requires_grad)
