"""XLA's and ggml's forms of broadcasting and padding."""

from collections.abc import Sequence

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


def broadcast_in_dim(input: Tensor, size: Sequence[int], dims: Sequence[int]) -> Tensor:
    """Broadcast a tensor, and say where each of its dimensions goes. This is XLA's BroadcastInDim.

    Args:
        input: A tensor of any shape.
        size: The shape of the result.
        dims: For each dimension of `input`, the dimension of the result that it becomes. It must
            have that dimension's size, or size 1.

    Returns:
        A view of `input` in the shape `size`.

    Example:
        >>> zgrad.primitives.broadcast_in_dim(zgrad.tensor([1, 2]), (2, 3), dims=[0])
        tensor([[1, 1, 1],
                [2, 2, 2]])
    """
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
    """Add up the equal tiles that make up a tensor. This is ggml's REPEAT_BACK.

    Args:
        input: A tensor of any shape.
        size: The shape of one tile, which must divide the last sizes of `input`. Any dimensions
            before those are summed too.

    Returns:
        A tensor of shape `size`.

    Example:
        >>> zgrad.primitives.sum_tiles(zgrad.tensor([1, 2, 10, 20, 100, 200]), (2,))
        tensor([111, 222])
    """
    op = "sum_tiles"
    shape = new_shape(op, (size,))
    padded = (1,) * (array_of(op, input).ndim - len(shape)) + shape
    pairs = list(zip(input.shape, padded, strict=False))
    if len(padded) > input.ndim or any(whole % part if part else whole for whole, part in pairs):
        raise RuntimeError(f"{op}: {describe(input)} is not made of tiles of shape {list(shape)}")
    tiles = input.reshape([n for whole, part in pairs for n in (whole // (part or 1), part)])
    return tiles.sum([*range(0, tiles.ndim, 2)], dtype=input.dtype).view(shape)


def iota(size: Sequence[int], dim: int, *, dtype: DType | None = None) -> Tensor:
    """Make a tensor in which each element is its own index along one dimension.

    Args:
        size: The shape of the result.
        dim: The dimension along which the elements count up.
        dtype: The dtype of the result. The default is int64.

    Returns:
        A new tensor of shape `size`.

    Example:
        >>> zgrad.primitives.iota((2, 3), dim=1)
        tensor([[0, 1, 2],
                [0, 1, 2]])
    """
    shape = new_shape("iota", (size,))
    if not shape:
        raise RuntimeError(f"iota: shape [] has no dim {dim}")
    dim = wrap_dim("iota", dim, len(shape))
    line = arange(shape[dim], dtype=chosen_dtype("iota", dtype, None, dtypes.int64))
    return line.view(shape[dim], *[1] * (len(shape) - dim - 1)).expand(shape).contiguous()


def pad_general(input: Tensor, padding: Sequence[Sequence[int]], value: Operand = 0) -> Tensor:
    """Pad a tensor at its ends and between its elements. This is XLA's Pad.

    Args:
        input: A tensor of any shape.
        padding: For each dimension, the amounts (before, after, between). A negative amount before
            or after crops.
        value: What to pad with, as a number or a 0-d tensor.

    Returns:
        A new tensor, in which a size `n` above 0 has become
        `before + n + (n - 1) * between + after`.

    Example:
        >>> zgrad.primitives.pad_general(zgrad.tensor([1, 2, 3]), [(2, 0, 1)])
        tensor([0, 0, 1, 0, 2, 0, 3])
        >>> zgrad.primitives.pad_general(zgrad.tensor([1, 2, 3]), [(-1, 1, 0)], value=9)
        tensor([2, 3, 9])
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
