"""Copies and casts, of values or of bits."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.recording import on_host, recording
from zgrad.backends.storage import Array, adopt, byte_offset, empty_like, retyped, settle
from zgrad.core.memory_formats import CONTIGUOUS, PRESERVE, MemoryFormat, blank_in, lies_in
from zgrad.core.tape import pass_through, record
from zgrad.core.tensor import Tensor, check_device, describe, device, wrap
from zgrad.ops.checks import array_of, check_dtype


def warn_of_lost_parts(op: str, source: Array, target: Array) -> None:
    if source.dtype.kind == "c" and target.dtype.kind not in "bc":
        warnings.warn(
            f"{op}: a cast from complex to real discards the imaginary part", stacklevel=4
        )


def _copied(op: str, input: Tensor, out: Array) -> Tensor:
    kernels.copy(out, input._array)
    return wrap(out) if out.dtype.kind in "bui" else record(op, out, pass_through, input)


def cast(input: Tensor, dtype: DType) -> Tensor:
    if input._array.dtype == dtype._numpy:
        return input
    out = empty_like(input._array, dtype._numpy)
    warn_of_lost_parts("to", input._array, out)
    return _copied("to", input, out)


def clone(input: Tensor, *, memory_format: MemoryFormat = PRESERVE) -> Tensor:
    """Copy a tensor into memory of its own. Gradients pass back through the copy.

    Args:
        input: A tensor of any shape.
        memory_format: The order of the copy's dimensions in memory. By default it is kept.

    Returns:
        A new tensor of the same shape, dtype and values.

    Example:
        >>> x = zgrad.ones(2)
        >>> x.clone().add_(1), x
        (tensor([2., 2.]), tensor([1., 1.]))
    """
    array = array_of("clone", input)
    return _copied("clone", input, blank_in("clone", array, array.dtype, memory_format))


def contiguous(self: Tensor, *, memory_format: MemoryFormat = CONTIGUOUS) -> Tensor:
    """Return this tensor if its elements lie in memory in order, or else a copy in which they do.

    Args:
        memory_format: The order to ask for. The default is row-major.

    Returns:
        A tensor of the same shape and values.

    Example:
        >>> x = zgrad.zeros(2, 3).T
        >>> x.stride(), x.contiguous().stride()
        ((1, 3), (2, 1))
    """
    array = self._array
    if lies_in("contiguous", array, memory_format):
        return self
    return _copied("contiguous", self, blank_in("contiguous", array, array.dtype, memory_format))


def detach(input: Tensor) -> Tensor:
    """Take a tensor out of the graph, so that no gradient passes back through it.

    Args:
        input: A tensor of any shape.

    Returns:
        A tensor that shares the memory of `input`, and does not require grad.

    Example:
        >>> x = zgrad.tensor(3.0, requires_grad=True)
        >>> (x * x.detach()).backward()
        >>> x.grad
        tensor(3.)
    """
    return wrap(array_of("detach", input))


def detach_(self: Tensor) -> Tensor:
    """Forget this tensor's history."""
    if self._view is not None:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
    self._node = None
    return self


def requested_dtype(
    op: str, targets: tuple[Any, ...], dtype: DType | None, where: str | device | None
) -> DType | None:
    """Read the arguments of `to`: in any order, a dtype, a device or a tensor to match."""
    check_device(where)
    for target in targets:
        if isinstance(target, Tensor | DType):
            dtype = target.dtype if isinstance(target, Tensor) else target
        elif isinstance(target, str | device | None):
            check_device(target)
        else:
            raise TypeError(f"{op}: expected a dtype, a device or a tensor, got {target!r}")
    return None if dtype is None else check_dtype(op, dtype)


def to(
    self: Tensor,
    *targets: DType | Tensor | str | device | bool | None,
    dtype: DType | None = None,
    device: str | device | None = None,
    non_blocking: bool = False,  # noqa: ARG001
    copy: bool = False,
    memory_format: MemoryFormat = PRESERVE,
) -> Tensor:
    """Cast this tensor to another dtype. Gradients pass back through a cast between floats.

    Args:
        *targets: A dtype, a device, both, or a tensor whose dtype to take.
        dtype: The dtype, given by name.
        device: Only "cpu" or None is accepted. The NNPA takes work through
            `zgrad.backends.nnpa.offload` instead.
        non_blocking: Allows a copy to finish late. On a CPU none does, in PyTorch either.
        copy: Whether to make a copy even if nothing changes.
        memory_format: The order of the result's dimensions in memory. By default it is kept.

    Returns:
        A tensor of the same shape, which is this one itself if nothing changes.

    Example:
        >>> zgrad.tensor([1.7, -1.7]).to(zgrad.int32)
        tensor([ 1, -1], dtype=zgrad.int32)
    """
    flags = [target for target in targets[1:][-2:] if isinstance(target, bool)]
    if flags:  # `non_blocking` and `copy`, by position
        targets, copy = targets[: -len(flags)], copy or any(flags[1:])
    result = cast(self, requested_dtype("to", targets, dtype, device) or self.dtype)
    if memory_format is not PRESERVE:
        result = contiguous(result, memory_format=memory_format)
    return clone(self) if copy and result is self else result


def type_as(self: Tensor, other: Tensor) -> Tensor:
    """This tensor in `other`'s dtype."""
    return to(self, other)


def itself(self: Tensor) -> Tensor:
    """This tensor itself."""
    return self


def caster(dtype: DType) -> Callable[..., Tensor]:
    def method(self: Tensor, *, memory_format: MemoryFormat = PRESERVE) -> Tensor:
        result = cast(self, dtype)
        return result if memory_format is PRESERVE else to(result, memory_format=memory_format)

    method.__doc__ = f"This tensor as {dtype}."
    return method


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
