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
    """A slice of shape `sizes` for each vector along `index_dim` of `starts`. XLA's Gather.

    Entry k of a vector is the start in dimension `start_dims[k]`, clamped so that the slice fits;
    other starts are 0. If `index_dim` is `starts.ndim`, each element is a vector. A slice loses its
    `collapsed_dims`, which have size 1, and the rest become the result's `slice_dims`. The result's
    other dimensions are the other dimensions of `starts`.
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
    """`input`, with slices combined into it by "sum", "prod", "amax" or "amin". XLA's Scatter.

    `updates` is laid out as the result of `gather_slices` is. A slice that does not fit is skipped.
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
    """A copy of the slice of shape `sizes` from `starts`, which are clamped so that it fits."""
    op = "dynamic_slice"
    picks = _one_slice(op, input, starts, new_shape(op, (sizes,)))
    return pick(op, input.unsqueeze(0), picks).squeeze(0)


def dynamic_update_slice(input: Tensor, update: Tensor, starts: Starts) -> Tensor:
    """`input`, with `update` in place of the slice that `dynamic_slice` would read."""
    op = "dynamic_update_slice"
    check_same_dtype(op, input, update)
    picks = _one_slice(op, input, starts, update._array.shape)
    return written(op, input.unsqueeze(0), picks, update, False).squeeze(0)
