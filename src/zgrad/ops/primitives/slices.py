"""Slices whose positions come from tensors: XLA's gathers, scatters and dynamic slices."""

from collections.abc import Sequence
from math import prod

from zgrad.backends import dtypes
from zgrad.backends.storage import Shape
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_choice, check_same_dtype
from zgrad.ops.shapes import existing_dim, new_shape, wrap_dims
from zgrad.ops.tensor.creation import as_tensor, tensor, zeros
from zgrad.ops.tensor.indexing.scattering import combined, written
from zgrad.ops.tensor.indexing.subscripts import Picks, pick
from zgrad.ops.tensor.joining import stack
from zgrad.ops.tensor.sequences import arange

Starts = Tensor | Sequence[Tensor | int]


def _start_vectors(
    op: str, input: Tensor, starts: Tensor, start_dims: Sequence[int], index_dim: int
) -> tuple[Tensor, Shape]:
    """The starts as (*batch, entries), and the dimension of `input` that each entry is for."""
    dims = wrap_dims(op, list(start_dims), array_of(op, input).ndim)
    if array_of(op, starts).ndim == index_dim:
        starts = starts.unsqueeze(-1)
    vectors = starts.movedim(existing_dim(op, index_dim, starts._array), -1)
    if starts._array.dtype.kind not in "ui" or vectors.size(-1) != len(dims):
        raise RuntimeError(
            f"{op}: expected integer starts for dims {list(dims)} of {describe(input)},"
            f" got {describe(starts)}"
        )
    return vectors, dims


def _corners(op: str, input: Tensor, vectors: Tensor, dims: Shape, sizes: Shape) -> list[Tensor]:
    """Each slice's first element as (count, ndim), and the last element at which one can start."""
    room = [whole - part for whole, part in zip(input.shape, sizes, strict=False)]
    if len(sizes) != input.ndim or min(room, default=0) < 0:
        raise RuntimeError(f"{op}: {describe(input)} has no slices of shape {list(sizes)}")
    count = prod(vectors.shape[:-1])
    corners = zeros(count, input.ndim, dtype=dtypes.int64)
    corners[:, list(dims)] = vectors.long().reshape(count, len(dims))
    return [corners, tensor(room, dtype=dtypes.int64)]


def _picks(corners: Tensor, sizes: Shape) -> Picks:
    """Picks (count, *sizes) from a tensor with an extra first dimension, so that 0-d works too."""
    ones = [1] * len(sizes)
    columns = [corners.new_zeros(len(corners)), *corners.unbind(1)]
    return [
        column.reshape(len(corners), *ones) + arange(size).view(size, *ones[dim:])
        for dim, (column, size) in enumerate(zip(columns, (1, *sizes), strict=True))
    ]


def _clamped_picks(op: str, input: Tensor, vectors: Tensor, dims: Shape, sizes: Shape) -> Picks:
    corners, room = _corners(op, input, vectors, dims, sizes)
    return _picks(corners.clamp(0, room), sizes)


def _slice_places(op: str, slice_dims: Sequence[int], batch: int, kept: int) -> Shape:
    places = wrap_dims(op, list(slice_dims), batch + kept)
    if len(places) != kept:
        raise RuntimeError(f"{op}: expected {kept} slice_dims, got {list(slice_dims)}")
    return places


def gather_slices(
    input: Tensor,
    starts: Tensor,
    sizes: Sequence[int],
    *,
    start_dims: Sequence[int],
    slice_dims: Sequence[int],
    collapsed_dims: Sequence[int] = (),
    index_dim: int = -1,
) -> Tensor:
    """Copy many slices of one shape, each from its own start. This is XLA's Gather.

    Each start is clamped so that its slice fits.

    Args:
        input: The tensor to read.
        starts: Integers that hold a vector of starts for each slice.
        sizes: The size of a slice in each dimension of `input`.
        start_dims: For each entry of a vector, the dimension of `input` that it is the start in. A
            slice starts at 0 in the other dimensions.
        slice_dims: The dimensions of the result that a slice's remaining dimensions become.
        collapsed_dims: Dimensions of `input` in which a slice has size 1, and which it leaves out.
        index_dim: The dimension of `starts` along which the vectors lie. If it is `starts.ndim`,
            each element is a vector of its own.

    Returns:
        A tensor with a slice's dimensions at `slice_dims`. Its other dimensions are those of
        `starts`, without `index_dim`.

    Example:
        >>> x, starts = zgrad.arange(10, 15), zgrad.tensor([[0], [3]])
        >>> zgrad.primitives.gather_slices(x, starts, [2], start_dims=[0], slice_dims=[1])
        tensor([[10, 11],
                [13, 14]])
    """
    op, shape = "gather_slices", new_shape("gather_slices", (sizes,))
    vectors, dims = _start_vectors(op, input, starts, start_dims, index_dim)
    collapsed = wrap_dims(op, list(collapsed_dims), input.ndim)
    kept = [size for dim, size in enumerate(shape) if dim not in collapsed or size != 1]
    if len(kept) + len(collapsed) != len(shape):
        raise RuntimeError(f"{op}: cannot collapse dims {list(collapsed)} of sizes {list(shape)}")
    batch = vectors.shape[:-1]
    places = _slice_places(op, slice_dims, len(batch), len(kept))
    slices = pick(op, input.unsqueeze(0), _clamped_picks(op, input, vectors, dims, shape))
    return slices.view([*batch, *kept]).movedim([*range(-len(kept), 0)], places)


def scatter_slices(
    input: Tensor,
    starts: Tensor,
    updates: Tensor,
    reduce: str,
    *,
    start_dims: Sequence[int],
    slice_dims: Sequence[int],
    collapsed_dims: Sequence[int] = (),
    index_dim: int = -1,
) -> Tensor:
    """Combine many slices into a tensor, each at its own start. This is XLA's Scatter.

    A slice that does not fit is skipped.

    Args:
        input: The tensor to start from. It is not changed.
        starts: Integers that hold a vector of starts for each slice.
        updates: The slices, laid out as the result of `gather_slices` is, in the dtype of `input`.
        reduce: How values at one place combine, which is "sum", "prod", "amax" or "amin".
        start_dims: For each entry of a vector, the dimension of `input` that it is the start in. A
            slice starts at 0 in the other dimensions.
        slice_dims: The dimensions of `updates` that run along a slice.
        collapsed_dims: Dimensions of `input` in which a slice has size 1, and which it leaves out.
        index_dim: The dimension of `starts` along which the vectors lie. If it is `starts.ndim`,
            each element is a vector of its own.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> starts, updates = zgrad.tensor([[0], [1]]), zgrad.ones(2, 2)
        >>> zgrad.primitives.scatter_slices(
        ...     zgrad.zeros(4), starts, updates, "sum", start_dims=[0], slice_dims=[1]
        ... )
        tensor([1., 2., 1., 0.])
    """
    op = "scatter_slices"
    check_choice(op, "reduce", reduce, ("sum", "prod", "amax", "amin"))
    check_same_dtype(op, input, updates)
    vectors, dims = _start_vectors(op, input, starts, start_dims, index_dim)
    collapsed = wrap_dims(op, list(collapsed_dims), input.ndim)
    batch = vectors.shape[:-1]
    places = _slice_places(op, slice_dims, len(batch), input.ndim - len(collapsed))
    others = tuple(size for dim, size in enumerate(updates.shape) if dim not in places)
    if others != batch or updates.ndim != len(batch) + len(places):
        raise RuntimeError(f"{op}: {describe(updates)} has no slice for each of {describe(starts)}")
    kept = (updates.size(dim) for dim in places)
    shape = tuple(1 if dim in collapsed else next(kept) for dim in range(input.ndim))
    corners, room = _corners(op, input, vectors, dims, shape)
    fits = ((corners >= 0) & (corners <= room)).all(1)
    slices = updates.movedim(places, [*range(-len(places), 0)]).reshape(len(corners), *shape)
    # A slice that does not fit goes to a spare copy, so that no shape depends on the starts.
    _, *picks = _picks(corners.clamp(0, room), shape)
    which = (~fits).long().view(len(fits), *[1] * len(shape))
    return combined(op, stack([input, input.detach()]), [which, *picks], slices, reduce)[0].clone()


def _one_slice(op: str, input: Tensor, starts: Starts, sizes: Shape) -> Picks:
    ndim = array_of(op, input).ndim
    if isinstance(starts, list | tuple) and any(isinstance(start, Tensor) for start in starts):
        starts = stack([as_tensor(start).reshape(()) for start in starts])
    vector = as_tensor(starts if isinstance(starts, Tensor) or starts else arange(0))
    if vector.ndim != 1:
        raise RuntimeError(f"{op}: expected a vector of starts, got {describe(vector)}")
    return _clamped_picks(op, input, *_start_vectors(op, input, vector, range(ndim), 0), sizes)


def dynamic_slice(input: Tensor, starts: Starts, sizes: Sequence[int]) -> Tensor:
    """Copy a slice whose start may be a tensor. This is XLA's DynamicSlice.

    Args:
        input: A tensor of any shape.
        starts: The start in each dimension, as integers or a tensor of them. Each is clamped so
            that the slice fits.
        sizes: The shape of the slice.

    Returns:
        A new tensor of shape `sizes`.

    Example:
        >>> x = zgrad.arange(5)
        >>> zgrad.primitives.dynamic_slice(x, zgrad.tensor([1]), [2])
        tensor([1, 2])
        >>> zgrad.primitives.dynamic_slice(x, [9], [2])
        tensor([3, 4])
    """
    op = "dynamic_slice"
    picks = _one_slice(op, input, starts, new_shape(op, (sizes,)))
    return pick(op, input.unsqueeze(0), picks).squeeze(0)


def dynamic_update_slice(input: Tensor, update: Tensor, starts: Starts) -> Tensor:
    """Replace the slice that `dynamic_slice` would read. This is XLA's DynamicUpdateSlice.

    Args:
        input: A tensor of any shape. It is not changed.
        update: The new values, with the dtype and the number of dimensions of `input`.
        starts: The start in each dimension, as integers or a tensor of them. Each is clamped so
            that the slice fits.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.primitives.dynamic_update_slice(zgrad.zeros(5), zgrad.ones(2), [1])
        tensor([0., 1., 1., 0., 0.])
    """
    op = "dynamic_update_slice"
    check_same_dtype(op, input, update)
    picks = _one_slice(op, input, starts, update._array.shape)
    return written(op, input.unsqueeze(0), picks, update, False).squeeze(0)
