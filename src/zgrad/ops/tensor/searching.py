"""Finding, grouping and counting values. The results have no gradients, but for `bincount`'s."""

import math
from typing import Any

from zgrad.backends import dtypes, kernels
from zgrad.backends.recording import on_host
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.checks import array_of, check_choice, check_floats, checked_positions, real_array
from zgrad.ops.promotion import Operand, checked_operand, common_dtype, constant, widened
from zgrad.ops.shapes import Sizes, existing_dim, new_shape, whole_number
from zgrad.ops.tensor.creation import ones_like
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


def _alike(op: str, *values: Operand) -> list[Tensor]:
    """As tensors of one dtype and no history, whatever their shapes."""
    operands = [checked_operand(op, value) for value in values]
    dtype = common_dtype(*operands)
    is_narrow = dtype._numpy.kind in "bui" and dtype.itemsize < 8
    if is_narrow and not all(isinstance(x, Tensor) for x in operands):
        dtype = dtypes.int64  # a narrower one would wrap the number around
    return [
        x.detach().to(dtype) if isinstance(x, Tensor) else constant(op, x, dtype) for x in operands
    ]


def _places(op: str, rows: Tensor, input: Operand, right: bool, out_int32: bool) -> Tensor:
    rows, values = _alike(op, rows, input)
    if not rows.ndim or (rows.ndim > 1 and rows.shape[:-1] != values.shape[:-1]):
        raise RuntimeError(f"{op}: cannot look for {describe(values)} in {describe(rows)}")
    places = wrap(kernels.searchsorted(rows._array, values._array, right))
    return places.int() if out_int32 else places


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where (..., m) values go in sorted (..., n) rows, or any values in a sorted vector.

    That is before equal elements, or with `right` after them. `sorter` sorts the rows first.
    """
    op = "searchsorted"
    check_choice(op, "side", side, (None, "right") if right else (None, "left", "right"))
    shape = array_of(op, sorted_sequence).shape
    if sorter is not None and shape:
        if array_of(op, sorter).shape != shape:
            raise RuntimeError(f"{op}: {describe(sorter)} cannot sort {describe(sorted_sequence)}")
        order = checked_positions(op, sorter, shape[-1], f"rows of shape {list(shape)}")
        sorted_sequence = sorted_sequence.gather(-1, order)
    return _places(op, sorted_sequence, input, right or side == "right", out_int32)


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """How many of the sorted `boundaries` are below each element; with `right`, not above it."""
    if array_of("bucketize", boundaries).ndim != 1:
        raise RuntimeError(
            f"bucketize: expected a vector of boundaries, got {describe(boundaries)}"
        )
    return _places("bucketize", boundaries, input, right, out_int32)


def isin(elements: Operand, test_elements: Operand, *, invert: bool = False) -> Tensor:
    """True for each of `elements` that is among `test_elements`; or, with `invert`, is not."""
    values, known = _alike("isin", elements, test_elements)
    known = known.flatten().sort().values
    first, end = (_places("isin", known, values, right, False) for right in (False, True))
    found = (first < end) & ~values.isnan()
    return ~found if invert else found


def argwhere(input: Tensor) -> Tensor:
    """The positions of the non-zero elements, as (count, ndim)."""
    return wrap(kernels.nonzero(array_of("argwhere", input)))


def unravel_index(indices: Tensor, shape: Sizes) -> tuple[Tensor, ...]:
    """For each dimension of `shape`, the coordinates of positions in row-major order."""
    sizes = new_shape("unravel_index", (shape,))
    if array_of("unravel_index", indices).dtype.kind not in "ui" or 0 in sizes:
        raise TypeError(f"unravel_index: {describe(indices)} are not positions in {list(sizes)}")
    steps = [math.prod(sizes[dim + 1 :]) for dim in range(len(sizes))]
    return tuple(indices.long() // step % size for step, size in zip(steps, sizes, strict=True))


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector; or the sum of its `weights`."""
    array, (least,) = array_of("bincount", input), new_shape("bincount", (minlength,))
    if array.ndim != 1 or array.dtype.kind not in "ui" or (input < 0).any():
        raise RuntimeError(
            f"bincount: expected a vector of whole numbers from 0, got {describe(input)}"
        )
    if weights is None:
        weights = ones_like(input, dtype=dtypes.int64)
    elif array_of("bincount", weights).shape != array.shape:
        raise RuntimeError(f"bincount: {describe(weights)} cannot weigh {describe(input)}")
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    size = max(int(input.amax()) + 1 if array.size else 0, least)
    return weights.new_zeros(size).index_add(0, input.long(), weights)


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in `bins` equal parts of [min, max]; or, if those are equal, of the data's range."""
    check_floats("histc", input)
    if whole_number("histc", "bins", bins) < 1:
        raise RuntimeError(f"histc: bins must be at least 1, got {bins}")
    return wrap(on_host(lambda x: _histogram(wrap(x), bins, min, max)._array, input._array))


def _histogram(input: Tensor, bins: int, min: float, max: float) -> Tensor:
    if min == max and input.numel():
        min, max = input.amin().item(), input.amax().item()
    if min == max:
        min, max = min - 1, max + 1
    if not 0 < max - min < math.inf:
        raise RuntimeError(f"histc: cannot cut the range from {min} to {max} into {bins} bins")
    values = widened(input.detach()) if (max - min) * bins < 1e38 else input.detach().double()
    inside = values[(values >= min) & (values <= max)]
    places = ((inside - min) * bins / (max - min)).long().clamp(max=bins - 1)
    return bincount(places, minlength=bins).to(input.dtype)


def _distinct(op: str, input: Tensor, dim: int | None, inverse: bool, counts: bool) -> Any:
    array = real_array(op, input)
    axis = 0 if dim is None else existing_dim(op, dim, array)
    slices = input.detach().flatten() if dim is None else input.detach().movedim(axis, 0)
    rows = slices.reshape(len(slices), slices.shape[1:].numel())
    order = arange(len(rows))
    if op == "unique":
        for column in reversed(rows.unbind(1)):  # stable sorts, so the first column decides most
            order = order[column[order].argsort()]
        rows = rows[order]
    is_first = cat([ones_like(order[:1]).bool(), (rows[1:] != rows[:-1]).any(1)])
    groups = is_first.cumsum(0) - 1
    results = [slices[order[is_first]].movedim(0, axis).contiguous()]
    if inverse:
        places = groups.index_copy(0, order, groups)
        results.append(places.view(input.shape) if dim is None else places)
    if counts:
        results.append(bincount(groups))
    return tuple(results) if inverse or counts else results[0]


def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, which always come in order.

    On request, a tuple that adds each original's place among those, and how often each occurs.
    """
    check_choice("unique", "sorted", sorted, (False, True))
    return _distinct("unique", input, dim, return_inverse, return_counts)


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but merges only equal neighbours."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)
