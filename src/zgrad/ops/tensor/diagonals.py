"""Diagonals and triangles. An offset counts upwards from the main diagonal."""

import itertools

from zgrad.backends.storage import Shape, restride
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import existing_dim, whole_number, wrap_dim
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.padding import pad
from zgrad.ops.tensor.sequences import arange
from zgrad.ops.tensor.views import record_view


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view without `dim1` and `dim2`, and with their diagonal as its last dimension."""
    array, offset = array_of("diagonal", input), whole_number("diagonal", "offset", offset)
    rows, columns = (existing_dim("diagonal", dim, array) for dim in (dim1, dim2))
    if rows == columns:
        raise RuntimeError(f"diagonal: dims {dim1} and {dim2} of {describe(input)} are the same")
    others = [dim for dim in range(array.ndim) if dim not in (rows, columns)]
    corner = array.transpose(*others, rows, columns)[..., max(-offset, 0) :, max(offset, 0) :]
    shape = (*corner.shape[:-2], min(corner.shape[-2:]))
    view = restride(corner, shape, (*corner.strides[:-2], sum(corner.strides[-2:])), 0)
    return record_view("diagonal", view, _on_diagonal, input, array.shape, offset, rows, columns)


def _on_diagonal(values: Tensor, shape: Shape, offset: int, dim1: int, dim2: int) -> Tensor:
    result = values.new_zeros(shape)
    diagonal(result, offset, dim1, dim2).copy_(values)
    return result


def _embedded(op: str, input: Tensor, offset: int, dim1: int, dim2: int) -> Tensor:
    if not array_of(op, input).ndim:
        raise RuntimeError(f"{op}: expected at least 1 dimension, got {describe(input)}")
    dims = [wrap_dim(op, dim, input.ndim + 1) for dim in (dim1, dim2)]
    if dims[0] == dims[1]:
        raise RuntimeError(f"{op}: dims {dim1} and {dim2} are the same")
    *shape, length = input.shape
    for dim in sorted(dims):
        shape.insert(dim, length + abs(whole_number(op, "offset", offset)))
    return _on_diagonal(input, tuple(shape), offset, *dims)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """(..., n) -> square matrices in `dim1` and `dim2`, with those vectors on a diagonal."""
    return _embedded("diag_embed", input, offset, dim1, dim2)


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """A square matrix with all the elements on a diagonal."""
    array_of("diagflat", input)
    return _embedded("diagflat", input.flatten(), offset, 0, 1)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy of a matrix's diagonal; or a matrix with a vector on that diagonal."""
    if array_of("diag", input).ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, got {describe(input)}")
    if input.ndim == 1:
        return _embedded("diag", input, diagonal, 0, 1)
    return input.diagonal(whole_number("diag", "diagonal", diagonal)).clone()


@autocast_float32
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    if array_of("trace", input).ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, got {describe(input)}")
    return diagonal(input).sum()


def fill_diagonal_(self: Tensor, fill_value: float) -> Tensor:
    """Set the main diagonal of a matrix, or of a tensor whose sizes are all the same."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: {describe(self)} has no main diagonal")
    view = self
    while view.ndim > 1:
        view = diagonal(view)
    view.fill_(fill_value)
    return self


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given matrices, rows or numbers down its diagonal, and zeros elsewhere."""
    if not tensors or any(array_of("block_diag", tensor).ndim > 2 for tensor in tensors):
        shapes = [list(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"block_diag: expected blocks of at most 2 dimensions, got {shapes}")
    blocks = [tensor.reshape((1, 1, *tensor.shape)[-2:]) for tensor in tensors]
    edges = [0, *itertools.accumulate(block.size(1) for block in blocks)]
    spans = zip(blocks, itertools.pairwise(edges), strict=True)
    return cat([pad(block, (start, edges[-1] - end)) for block, (start, end) in spans])


def diagonal_numbers(op: str, input: Tensor) -> Tensor:
    """The offset of the diagonal on which each element of a matrix lies."""
    if array_of(op, input).ndim < 2:
        raise RuntimeError(f"{op}: expected at least 2 dimensions, got {describe(input)}")
    return arange(input.size(-1)) - arange(input.size(-2)).unsqueeze(1)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the lower triangle of each matrix, and put zeros above it.

    Args:
        input: A tensor of shape (..., rows, columns).
        diagonal: The highest diagonal to keep. 0 is the main one, and higher numbers lie above it.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.ones(3, 3).tril()
        tensor([[1., 0., 0.],
                [1., 1., 0.],
                [1., 1., 1.]])
    """
    above = diagonal_numbers("tril", input) > diagonal
    return input.masked_fill(above, 0)


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Keep the upper triangle of each matrix, and put zeros below it.

    Args:
        input: A tensor of shape (..., rows, columns).
        diagonal: The lowest diagonal to keep. 0 is the main one, and higher numbers lie above it.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.ones(3, 3).triu(1)
        tensor([[0., 1., 1.],
                [0., 0., 1.],
                [0., 0., 0.]])
    """
    below = diagonal_numbers("triu", input) < diagonal
    return input.masked_fill(below, 0)


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """`input`, with `src` in place of its `diagonal`."""
    if array_of("diagonal_scatter", src).shape != diagonal(input, offset, dim1, dim2).shape:
        raise RuntimeError(f"diagonal_scatter: {describe(src)} is no diagonal of {describe(input)}")
    result = input.clone()
    diagonal(result, offset, dim1, dim2).copy_(src)
    return result
