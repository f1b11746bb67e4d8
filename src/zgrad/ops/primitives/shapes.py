"""XLA's and ggml's forms of broadcasting and padding."""

from collections.abc import Sequence
from typing import ParamSpec

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of
from zgrad.ops.promotion import Operand
from zgrad.ops.shapes import check_broadcasts_to, integers, new_shape, wrap_dim, wrap_dims
from zgrad.ops.tensor.creation import chosen_dtype, ones_like
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.padding import pad_constant
from zgrad.ops.tensor.sequences import arange

P = ParamSpec("P")


def broadcast_in_dim(input: Tensor, size: Sequence[int], dims: Sequence[int]) -> Tensor:
    """A view in shape `size`, whose dimension `dims[i]` is `input`'s i-th. XLA's BroadcastInDim."""
    op = "broadcast_in_dim"
    shape = new_shape(op, (size,))
    places = wrap_dims(op, list(dims), len(shape))
    if not len(dims) == len(places) == array_of(op, input).ndim:
        raise RuntimeError(f"{op}: expected a place for each dim of {describe(input)}, got {dims}")
    padded = input[(..., *[None] * (len(shape) - input.ndim))]
    spread = padded.movedim([*range(input.ndim)], places)
    check_broadcasts_to(op, spread._array.shape, shape)
    return spread.expand(shape)


def sum_tiles(input: Tensor, size: Sequence[int]) -> Tensor:
    """The sum of the tiles of shape `size` that make up `input`. ggml's REPEAT_BACK."""
    op = "sum_tiles"
    shape = new_shape(op, (size,))
    padded = (1,) * (array_of(op, input).ndim - len(shape)) + shape
    pairs = list(zip(input.shape, padded, strict=False))
    if len(padded) > input.ndim or any(whole % part if part else whole for whole, part in pairs):
        raise RuntimeError(f"{op}: {describe(input)} is not made of tiles of shape {list(shape)}")
    tiles = input.reshape([n for whole, part in pairs for n in (whole // (part or 1), part)])
    return tiles.sum([*range(0, tiles.ndim, 2)], dtype=input.dtype).view(shape)


def iota(size: Sequence[int], dim: int, *, dtype: DType | None = None) -> Tensor:
    """A tensor whose elements are their own index along `dim`, as int64 by default."""
    shape = new_shape("iota", (size,))
    if not shape:
        raise RuntimeError(f"iota: shape [] has no dim {dim}")
    dim = wrap_dim("iota", dim, len(shape))
    line = arange(shape[dim], dtype=chosen_dtype("iota", dtype, None, dtypes.int64))
    return line.view(shape[dim], *[1] * (len(shape) - dim - 1)).expand(shape).contiguous()


def pad_general(input: Tensor, padding: Sequence[Sequence[int]], value: Operand = 0) -> Tensor:
    """Pad each dimension by its (before, after, between): `between` goes between neighbours.

    `value` is a number or a 0-d tensor. XLA's Pad.
    """
    op = "pad_general"
    amounts = [integers(op, (amount,)) for amount in padding]
    if [len(amount) for amount in amounts] != [3] * array_of(op, input).ndim:
        raise RuntimeError(
            f"{op}: expected (before, after, between) for each dim of {describe(input)},"
            f" got {list(padding)}"
        )
    if not isinstance(value, Tensor):
        return pad_constant(op, input, amounts, value)
    if value.ndim:
        raise RuntimeError(f"{op}: expected a number or a 0-d tensor, got {describe(value)}")
    padded = pad_constant(op, input, amounts, 0)
    is_input = pad_constant(op, ones_like(input, dtype=dtypes.bool_), amounts, False)
    return where(is_input, padded, value.to(input.dtype))
