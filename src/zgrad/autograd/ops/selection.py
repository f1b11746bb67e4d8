"""Named ways to select elements, all built on indexing."""

from collections.abc import Sequence

from zgrad.autograd.ops.checks import (
    array_of,
    check_choice,
    check_indices,
    check_same_dtype,
    describe_dim,
    existing_dim,
    integers,
    one_way,
    whole_number,
    wrap_dim,
    wrap_dims,
)
from zgrad.autograd.ops.creation import Sizes, arange
from zgrad.autograd.ops.indexing import Picks, put_, take
from zgrad.autograd.ops.promotion import Operand
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends import dtypes


def _along(dim: int, item: int | slice) -> tuple[int | slice, ...]:
    return (*[slice(None)] * dim, item)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one slice along `dim`, without that dimension."""
    dim = existing_dim("select", dim, array_of("select", input))
    index, size = whole_number("select", "index", index), input.size(dim)
    if not -size <= index < size:
        raise IndexError(
            f"select: index {index} is out of bounds for {describe_dim(dim, input.shape)}"
        )
    return input[_along(dim, index)]


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    dim = existing_dim("narrow", dim, array_of("narrow", input))
    size, (first, count) = input.size(dim), integers("narrow", (start, length))
    first += size if first < 0 else 0
    if first < 0 or count < 0 or first + count > size:
        raise RuntimeError(
            f"narrow: dim {dim} of shape {list(input.shape)} has no {length} slices from {start}"
        )
    return input[_along(dim, slice(first, first + count))]


def checked_positions(op: str, index: Tensor, size: int, what: str) -> Tensor:
    """`index` as int64, once each element is known to be from 0 to `size` - 1."""
    array = array_of(op, index)
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(f"{op}: indices must be int64 or int32, got {describe(index)}")
    check_indices(op, array, 0, size, what)
    return index.long()


def positions_along(op: str, input: Tensor, dim: int, index: Tensor) -> Tensor:
    size = input.size(dim) if input.ndim else 1
    return checked_positions(op, index, size, describe_dim(dim, input.shape))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    dim = wrap_dim("index_select", dim, array_of("index_select", input).ndim)
    index = positions_along("index_select", input, dim, index)
    if index.ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, got {describe(index)}")
    if not input.ndim and index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-d tensor takes one index, got {describe(index)}")
    result = take("index_select", with_a_dim(input), [*[None] * dim, index.flatten()])
    return result if input.ndim else result.squeeze(0)


def element_picks(op: str, input: Tensor, dim: int, index: Tensor) -> Picks:
    """For each element of `index`, its own position, with its value in place of the `dim`-th."""
    dim = wrap_dim(op, dim, array_of(op, input).ndim)
    index = positions_along(op, input, dim, index)
    sizes = list(enumerate(index.shape or (1,)))
    limits = input.shape or (1,)
    if len(sizes) != len(limits) or any(size > limits[d] for d, size in sizes if d != dim):
        raise RuntimeError(
            f"{op}: an index of shape {list(index.shape)} does not fit shape {list(input.shape)}"
            f" apart from dim {dim}"
        )
    return [
        with_a_dim(index) if d == dim else arange(size).view(size, *[1] * (len(sizes) - d - 1))
        for d, size in sizes
    ]


def with_a_dim(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """For `dim` 0 of a matrix, `result[i][j] = input[index[i][j]][j]`; and likewise for others."""
    picks = element_picks("gather", input, dim, index)
    return take("gather", with_a_dim(input), picks).view(index.shape)


def scattered_values(op: str, input: Tensor, index: Tensor, src: Operand) -> Tensor:
    """The corner of `src` that `index` covers, or a number as a 0-d tensor."""
    if not isinstance(src, Tensor):
        return input.new_full((), src)
    check_same_dtype(op, input, src)
    if src.ndim != index.ndim or any(map(int.__lt__, src.shape, index.shape)):
        raise RuntimeError(f"{op}: {describe(src)} is too small for an index of {describe(index)}")
    return src[tuple(map(slice, index.shape))]


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> Tensor:
    picks = element_picks(op, input, dim, index)
    values, result = scattered_values(op, input, index, src), input.clone()
    put_(op, with_a_dim(result), picks, values, accumulate=add)
    return result


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`input`, with `src` or a single `value` written to the elements that `gather` would read.

    A `reduce` of "add" or "multiply" combines it with those instead.
    """
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter: expected either src or value")
    check_choice("scatter", "reduce", reduce, (None, "add", "multiply"))
    if reduce != "multiply":
        return _scatter("scatter", input, dim, index, source, add=reduce == "add")
    element_picks("scatter", input, dim, index)
    factors = scattered_values("scatter", input, index, source).expand(index.shape)
    return input.scatter_reduce(dim, index, factors, "prod")


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input`, with `src` added to the elements that `gather` would read."""
    return _scatter("scatter_add", input, dim, index, src, add=True)


def flip(input: Tensor, *listed: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """A copy, reversed along each of `dims`."""
    result, chosen = input, integers("flip", one_way("flip", listed, dims))
    for dim in wrap_dims("flip", chosen, array_of("flip", input).ndim):
        result = take("flip", result, [*[None] * dim, arange(input.size(dim) - 1, -1, -1)])
    return input.clone() if result is input else result


def _diagonal_numbers(op: str, input: Tensor) -> Tensor:
    if array_of(op, input).ndim < 2:
        raise RuntimeError(f"{op}: expected at least 2 dimensions, got {describe(input)}")
    return arange(input.size(-1)) - arange(input.size(-2)).unsqueeze(1)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above the given diagonal, counted upwards from the main one."""
    above = _diagonal_numbers("tril", input) > diagonal
    return input.masked_fill(above, 0)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below the given diagonal, counted upwards from the main one."""
    below = _diagonal_numbers("triu", input) < diagonal
    return input.masked_fill(below, 0)
