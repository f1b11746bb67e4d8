"""Reading chosen elements and slices."""

from zgrad.core.tensor import Tensor, describe
from zgrad.ops import shapes
from zgrad.ops.checks import array_of, positions_along, signed_positions
from zgrad.ops.tensor.indexing.subscripts import Picks, pick
from zgrad.ops.tensor.sequences import arange
from zgrad.ops.tensor.views import with_a_dim


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """A view of one slice along `dim`, without that dimension."""
    dim = shapes.existing_dim("select", dim, array_of("select", input))
    index = shapes.whole_number("select", "index", index)
    shapes.check_index("select", index, dim, input.shape)
    return input[shapes.along(dim, index)]


def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """A view of `length` slices along `dim`, from `start` on."""
    dim = shapes.existing_dim("narrow", dim, array_of("narrow", input))
    size, (first, count) = input.size(dim), shapes.integers("narrow", (start, length))
    first += size if first < 0 else 0
    if first < 0 or count < 0 or first + count > size:
        raise RuntimeError(
            f"narrow: dim {dim} of shape {list(input.shape)} has no {length} slices from {start}"
        )
    return input[shapes.along(dim, slice(first, first + count))]


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The slices along `dim` that a vector of indices names."""
    dim = shapes.wrap_dim("index_select", dim, array_of("index_select", input).ndim)
    index = positions_along("index_select", input, dim, index)
    if index.ndim > 1:
        raise IndexError(f"index_select: the index must be a vector, got {describe(index)}")
    if not input.ndim and index.numel() != 1:
        raise RuntimeError(f"index_select: a 0-d tensor takes one index, got {describe(index)}")
    result = pick("index_select", with_a_dim(input), [*[None] * dim, index.flatten()])
    return result if input.ndim else result.squeeze(0)


def element_picks(op: str, input: Tensor, dim: int, index: Tensor) -> Picks:
    """For each element of `index`, its own position, with its value in place of the `dim`-th."""
    dim = shapes.wrap_dim(op, dim, array_of(op, input).ndim)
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


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick elements along one dimension, with an index for each element of the result.

    For a matrix and `dim=1`, `result[i, j]` is `input[i, index[i, j]]`.

    Args:
        input: A tensor of any shape.
        dim: The dimension that the indices count along.
        index: Integers with as many dimensions as `input`. Except along `dim`, it must be no larger
            than `input`.

    Returns:
        A tensor in the shape of `index`.

    Example:
        >>> scores = zgrad.tensor([[10, 11, 12], [20, 21, 22]])
        >>> scores.gather(1, zgrad.tensor([[2], [0]]))
        tensor([[12],
                [20]])
    """
    picks = element_picks("gather", input, dim, index)
    return pick("gather", with_a_dim(input), picks).view(index.shape)


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where `mask` is true. The two broadcast."""
    op = "masked_select"
    if array_of(op, mask).dtype.kind != "b":
        raise RuntimeError(f"{op}: the mask must be a bool tensor, got {describe(mask)}")
    shape = shapes.common_shape(op, array_of(op, input).shape, mask._array.shape)
    return input.expand(shape)[mask.expand(shape)]


def _take(op: str, input: Tensor, index: Tensor) -> Tensor:
    positions = signed_positions(op, index, array_of(op, input).size, describe(input))
    return input.flatten()[positions.flatten()]


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at positions in row-major order, in the shape of `index`."""
    return _take("take", input, index).view(index.shape)


@shapes.numpy_keywords
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the two broadcast apart from `dim`. Without `dim`, both are flattened."""
    op = "take_along_dim"
    if dim is None:
        return _take(op, input, indices)
    dim = shapes.existing_dim(op, dim, array_of(op, input))
    if array_of(op, indices).ndim != input.ndim:
        raise RuntimeError(f"{op}: {describe(indices)} cannot index {describe(input)}")
    others = shapes.common_shape(
        op, *(x.shape[:dim] + x.shape[dim + 1 :] for x in (input, indices))
    )
    size, shape = input.size(dim), (*others[:dim], -1, *others[dim:])
    positions = signed_positions(op, indices, size, shapes.describe_dim(dim, input.shape))
    return input.expand(shape).gather(dim, (positions % max(size, 1)).expand(shape))
