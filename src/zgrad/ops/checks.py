"""Checks on tensors. Each error names the op, what it expected and what it was given."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.choices import check_choice as check_choice
from zgrad.backends.dtypes import DType
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array, settle
from zgrad.core.interop import check_values
from zgrad.core.tensor import Tensor, describe, device
from zgrad.ops.shapes import describe_dim

Device = str | device | None
Example = tuple[str, str]  # for the docstring of a generated op: a line of code, and its output


def checked_tensor(op: str, input: object) -> Tensor:
    if not isinstance(input, Tensor):  # sparse ones will do, which have no array
        raise TypeError(f"{op}: expected a tensor, got {type(input).__name__}")
    return input


def array_of(op: str, input: object) -> Array:
    if not isinstance(input, Tensor):
        raise TypeError(f"{op}: expected a tensor, got {type(input).__name__}")
    return input._array


def array_or_none(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else tensor._array


def check_same_dtype(op: str, first: Tensor, *others: Tensor | None) -> None:
    dtype = array_of(op, first).dtype
    for other in others:
        if other is not None and array_of(op, other).dtype != dtype:
            raise RuntimeError(
                f"{op}: expected tensors of one dtype, got {describe(first)} and {describe(other)}"
            )


def check_floats(op: str, first: Tensor, *others: Tensor | None) -> None:
    """All that are given must have the same floating-point dtype."""
    check_same_dtype(op, first, *others)
    if not first.is_floating_point():
        raise RuntimeError(f"{op}: expected a floating-point tensor, got {describe(first)}")


def check_inexact(op: str, first: Tensor, *others: Tensor | None) -> None:
    """All that are given must have the same floating-point or complex dtype."""
    check_same_dtype(op, first, *others)
    if not first.dtype._has_gradients:
        raise RuntimeError(
            f"{op}: expected a floating-point or complex tensor, got {describe(first)}"
        )


def check_dtype(op: str, dtype: object) -> DType:
    if not isinstance(dtype, DType):
        raise TypeError(f"{op}: expected a dtype such as zgrad.float32, got {dtype!r}")
    return dtype


def check_probability(op: str, probability: float) -> None:
    if not 0 <= probability <= 1:
        raise ValueError(f"{op}: a probability must be between 0 and 1, got {probability}")


def check_each(
    tensor: Tensor, holds: Callable[[Array], Any], text: str, error: type[Exception] = RuntimeError
) -> None:
    """`holds` must be true of all the values, also in each replay of a compiled step."""

    def check(values: Array) -> None:
        if not holds(values).all():
            raise error(text)

    check_values(check, tensor)


def check_indices(
    op: str, indices: Array, lowest: int, size: int, what: str, ignored: int | None = None
) -> None:
    """Every index but `ignored` must be from `lowest` up to, but not including, `size`."""
    if indices.size:
        on_host(_check_range, op, indices, lowest, size, what, ignored)


def _check_range(
    op: str, indices: Array, lowest: int, size: int, what: str, ignored: int | None
) -> None:
    indices = settle(indices)
    is_quick = lowest == 0 and indices.itemsize == 8
    # As unsigned numbers, negative ones look huge.
    if is_quick and np.maximum.reduce(indices.view(np.uint64), None) < size:
        return
    counted = indices if ignored is None else indices[indices != ignored]
    for extreme in (counted.min(), counted.max()) if counted.size else ():
        if not lowest <= int(extreme) < size:
            raise IndexError(f"{op}: index {extreme} is out of bounds for {what}")


def named_sizes(op: str, **operands: tuple[Tensor | None, str]) -> dict[str, int]:
    """Each name's size, given operands such as `key=(key, "batch length width")`.

    A name must have one size wherever it appears. An operand that is None is skipped.
    """
    sizes: dict[str, int] = {}
    for operand, (tensor, layout) in operands.items():
        if tensor is None:
            continue
        shape, names = array_of(op, tensor).shape, layout.split()
        expected = ", ".join(f"{name}={sizes[name]}" if name in sizes else name for name in names)
        if len(shape) != len(names) or any(
            sizes.setdefault(name, size) != size for name, size in zip(names, shape, strict=True)
        ):
            raise RuntimeError(f"{op}: {operand} must be ({expected}), got shape {list(shape)}")
    return sizes


def real_array(op: str, input: Tensor) -> Array:
    if array_of(op, input).dtype.kind == "c":
        raise RuntimeError(f"{op}: expected real numbers, got {describe(input)}")
    return input._array


def checked_positions(op: str, index: Tensor, size: int, what: str) -> Tensor:
    """`index` as int64, once each element is known to be from 0 to `size` - 1."""
    array = array_of(op, index)
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{op}: indices must be int64 or int32, got {describe(index)}")
    check_indices(op, array, 0, size, what)
    return index.long()


def positions_along(op: str, input: Tensor, dim: int, index: Tensor) -> Tensor:
    shape = input._array.shape
    return checked_positions(op, index, shape[dim] if shape else 1, describe_dim(dim, shape))


def signed_positions(op: str, index: Tensor, size: int, what: str) -> Tensor:
    """`index` as int64, where negative ones count from the end."""
    array_of(op, index)
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise IndexError(f"{op}: indices must be int64 or int32, got {describe(index)}")
    check_indices(op, index._array, -size, size, what)
    return index.long()
