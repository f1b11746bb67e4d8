"""Copies that are reversed, turned or rolled."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import Sizes, existing_dim, integers, one_way, wrap_dims
from zgrad.ops.tensor.indexing.subscripts import pick
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


def flip(input: Tensor, *listed: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """A copy, reversed along each of `dims`."""
    result, chosen = input, integers("flip", one_way("flip", listed, dims))
    for dim in wrap_dims("flip", chosen, array_of("flip", input).ndim):
        result = pick("flip", result, [*[None] * dim, arange(input.size(dim) - 1, -1, -1)])
    return input.clone() if result is input else result


def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    """Move the elements forwards along `dims`, or in row-major order, wrapping round the end."""
    array, amounts = array_of("roll", input), integers("roll", (shifts,))
    axes = () if dims is None else integers("roll", (dims,))
    if len(amounts) != (len(axes) or 1):
        raise RuntimeError(f"roll: expected a shift for each dim, got {shifts} and {dims}")
    if not axes:
        return roll(input.flatten(), amounts, 0).view(input.shape)
    for shift, dim in zip(amounts, [existing_dim("roll", d, array) for d in axes], strict=True):
        size = input.size(dim)
        wrapped = shift % max(size, 1)
        input = cat(input.split([size - wrapped, wrapped], dim)[::-1], dim)
    return input


def flipud(input: Tensor) -> Tensor:
    """A copy, reversed along dim 0."""
    return flip(input, existing_dim("flipud", 0, array_of("flipud", input)))


def fliplr(input: Tensor) -> Tensor:
    """A copy, reversed along dim 1."""
    return flip(input, existing_dim("fliplr", 1, array_of("fliplr", input)))


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy, turned by `k` quarters from the first of `dims` towards the second."""
    plane = wrap_dims("rot90", dims, array_of("rot90", input).ndim)
    if len(plane) != 2:
        raise RuntimeError(f"rot90: expected two dims of {describe(input)}, got {dims}")
    (turns,) = integers("rot90", (k,))
    flipped = input.flip([(), plane[1:], plane, plane[:1]][turns % 4])
    return flipped.transpose(*plane) if turns % 2 else flipped
