"""Writing and combining values into chosen elements.

Most ops here first work out a `_Write`, which their in-place form applies without copying the rest.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, adopt
from zgrad.core.interop import check_values
from zgrad.core.tape import Grads, Output, Wanted, record_joint
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops import checks, shapes
from zgrad.ops.promotion import Operand, widened
from zgrad.ops.tensor.creation import as_element, ones_like, zeros_like
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.indexing.gathering import element_picks
from zgrad.ops.tensor.indexing.subscripts import Picks, pick, put_
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.views import with_a_dim


def scattered_values(op: str, input: Tensor, index: Tensor, src: Operand) -> Tensor:
    """The corner of `src` that `index` covers, or a number as a 0-d tensor."""
    if not isinstance(src, Tensor):
        return input.new_full((), src)
    checks.check_same_dtype(op, input, src)
    if src.ndim != index.ndim or any(map(int.__lt__, src.shape, index.shape)):
        raise RuntimeError(f"{op}: {describe(src)} is too small for an index of {describe(index)}")
    return src[tuple(map(slice, index.shape))]


class _Write(NamedTuple):
    op: str
    picks: Picks
    values: Tensor
    accumulate: bool

    def into(self, target: Tensor) -> Tensor:
        view = with_a_dim(target) if self.picks else target
        put_(self.op, view, self.picks, self.values, accumulate=self.accumulate)
        return target


def _scatter(op: str, input: Tensor, dim: int, index: Tensor, src: Operand, add: bool) -> _Write:
    picks = element_picks(op, input, dim, index)
    return _Write(op, picks, scattered_values(op, input, index, src), add)


def _source(op: str, src: Operand | None, value: float | None, reduce: str | None) -> Operand:
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError(f"{op}: expected either src or value")
    checks.check_choice(op, "reduce", reduce, (None, "add", "multiply"))
    return source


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
    source = _source("scatter", src, value, reduce)
    write = _scatter("scatter", input, dim, index, source, add=reduce == "add")
    if reduce != "multiply":
        return write.into(input.clone())
    return input.scatter_reduce(dim, index, write.values.expand(index.shape), "prod")


def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`scatter`, in place."""
    source = _source("scatter_", src, value, reduce)
    if reduce == "multiply":
        return self.copy_(scatter(self.clone(), dim, index, source, reduce=reduce))
    return _scatter("scatter_", self, dim, index, source, add=reduce == "add").into(self)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`input`, with `src` added to the elements that `gather` would read."""
    return _scatter("scatter_add", input, dim, index, src, add=True).into(input.clone())


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """`scatter_add`, in place."""
    return _scatter("scatter_add_", self, dim, index, src, add=True).into(self)


def identity_of(reduce: str, dtype: DType) -> float:
    """The value that leaves a "sum", "mean", "prod", "amax" or "amin" as it is."""
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype is dtypes.bool_:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return dtypes.iinfo(dtype).max if reduce == "amin" else dtypes.iinfo(dtype).min


def written(op: str, input: Tensor, picks: Picks, values: Tensor, accumulate: bool) -> Tensor:
    return put_(op, input.clone(), picks, values, accumulate=accumulate)


def combined(
    op: str, input: Tensor, picks: Picks, values: Tensor, reduce: str, include_self: bool = True
) -> Tensor:
    """`input`, with `values` reduced into the elements that `picks` names."""
    dtype, input, values = input.dtype, widened(input), widened(values)
    if reduce == "mean" and dtype._numpy.kind in "fVi":  # its sum may not fit
        input, values = (x.double() if x.is_floating_point() else x.long() for x in (input, values))
    if not include_self:
        input = written(op, input, picks, input.new_full((), identity_of(reduce, dtype)), False)
    if reduce in ("sum", "mean"):
        result = written(op, input, picks, values, True)
        if reduce == "mean":
            counts = input.new_full(input.shape, include_self, dtype=dtypes.int64)
            put_(op, counts, picks, counts.new_ones(()), accumulate=True)
            counts = counts.clamp(min=1)
            result = result / counts if dtype.is_floating_point else result // counts
        return result.to(dtype)
    array = input.detach().clone()._array
    kernels.put_reduced(array, values._array, reduce, *map(checks.array_or_none, picks))
    rule = _product_backward if reduce == "prod" else _extreme_backward
    saved = input, values, Output(array), *picks
    return record_joint(op, array, rule, (input, values), *saved).to(dtype)


def _extreme_backward(
    grad: Tensor, _wanted: Wanted, input: Tensor, values: Tensor, best: Tensor, *picks: Tensor
) -> Grads:
    kept = (input == best) | input.isnan()
    won = (values == pick("index", best, picks)) | values.isnan()
    share = grad / written("index", kept.to(grad.dtype), picks, won, True)
    return where(kept, share, 0), where(won, pick("index", share, picks), 0)


def _product_backward(
    grad: Tensor, _wanted: Wanted, input: Tensor, values: Tensor, _result: Tensor, *picks: Tensor
) -> Grads:
    # Zeros cannot be divided out, so they are counted apart. Summing them keeps their gradients,
    # which makes the second order exact too.
    def others(parts: Tensor, base: Tensor) -> Tensor:
        return pick("index", written("index", base, picks, parts, True), picks) - parts

    is_zero, nothing = values == 0, zeros_like(input)
    factors, zeros = where(is_zero, 1, values), where(is_zero, values, 0)
    product = combined("index", grad * input, picks, factors, "prod")
    other_zeros = others(is_zero.to(input.dtype), nothing)
    scale = where(other_zeros == 1, others(zeros, nothing), other_zeros == 0)
    return (
        grad * combined("index", ones_like(input), picks, values, "prod"),
        pick("index", product, picks) / factors * scale,
    )


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter_add`, by "sum", "prod", "mean", "amax" or "amin". Ties share the gradient."""
    op = "scatter_reduce"
    checks.check_choice(op, "reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    checks.check_same_dtype(op, input, src)
    picks = element_picks(op, input, dim, index)
    values = with_a_dim(scattered_values(op, input, index, src))
    return combined(op, with_a_dim(input), picks, values, reduce, include_self).view(input.shape)


def _slice_picks(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> Picks:
    """Check that `source` has a slice along `dim` for each of a vector of indices."""
    checks.check_same_dtype(op, input, source)
    shape = input._array.shape
    dim = shapes.wrap_dim(op, dim, len(shape))
    expected = (*shape[:dim], checks.array_of(op, index).size, *shape[dim + 1 :])
    if index.ndim > 1 or (source._array.shape or (1,)) != expected:
        raise RuntimeError(
            f"{op}: an index of shape {list(index.shape)} and a source of shape"
            f" {list(source.shape)} do not fit {shapes.describe_dim(dim, shape)}"
        )
    return [*[None] * dim, with_a_dim(checks.positions_along(op, input, dim, index))]


def _copied_slices(op: str, input: Tensor, dim: int, index: Tensor, source: Tensor) -> _Write:
    return _Write(op, _slice_picks(op, input, dim, index, source), with_a_dim(source), False)


def _added_slices(
    op: str, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float
) -> _Write:
    picks = _slice_picks(op, input, dim, index, source)
    values = source if alpha == 1 else source * source.new_full((), alpha)
    return _Write(op, picks, with_a_dim(values), True)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """`input`, with `alpha` times slice i of `source` added to its slice `index[i]` along `dim`."""
    return _added_slices("index_add", input, dim, index, source, alpha).into(input.clone())


def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """`index_add`, in place."""
    return _added_slices("index_add_", self, dim, index, source, alpha).into(self)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input`, with slice i of `source` in place of its slice `index[i]` along `dim`."""
    return _copied_slices("index_copy", input, dim, index, source).into(input.clone())


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`index_copy`, in place."""
    return _copied_slices("index_copy_", self, dim, index, source).into(self)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """`input`, with a number or a 0-d tensor throughout the slices along `dim` in `index`."""
    op = "index_fill"
    dim = shapes.wrap_dim(op, dim, checks.array_of(op, input).ndim)
    size = with_a_dim(input).size(dim)
    index = checks.signed_positions(op, index, size, shapes.describe_dim(dim, input.shape))
    if not isinstance(value, Tensor):
        value = wrap(adopt(as_element(op, value, input.dtype)))
    if index.ndim > 1 or value.ndim:
        raise RuntimeError(
            f"{op}: expected a vector and one value, got {describe(index)} and {describe(value)}"
        )
    chosen = input.new_zeros(size, dtype=dtypes.bool_)
    chosen[index] = True
    return input.masked_fill(chosen.view((size, *[1] * input.ndim)[: input.ndim - dim]), value)


def _indexed(
    op: str, input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool
) -> _Write:
    checks.check_same_dtype(op, input, values)
    picks: list[Tensor] = []
    for index in indices:
        dim, is_mask = len(picks), checks.array_of(op, index).dtype.kind == "b"
        what = shapes.describe_dim(dim, input.shape)
        if dim >= input.ndim or (is_mask and index.shape != input.shape[dim : dim + index.ndim]):
            raise IndexError(f"{op}: {describe(index)} does not fit {what}")
        if is_mask:
            picks += index.nonzero(as_tuple=True)
        else:
            picks.append(checks.signed_positions(op, index, input.size(dim), what))
    picked = shapes.common_shape(op, *(pick._array.shape for pick in picks))
    shapes.check_broadcasts_to(op, values._array.shape, picked + input.shape[len(picks) :])
    return _Write(op, picks, values, accumulate)


def index_put(
    input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input`, with `values` written to, or added to, `input[indices]`."""
    return _indexed("index_put", input, indices, values, accumulate).into(input.clone())


def index_put_(
    self: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`index_put`, in place."""
    return _indexed("index_put_", self, indices, values, accumulate).into(self)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """`input`, with the elements of `source`, in order, wherever `mask` is true."""
    op = "masked_scatter"
    checks.check_same_dtype(op, input, source)
    if checks.array_of(op, mask).dtype.kind != "b":
        raise RuntimeError(f"{op}: the mask must be a bool tensor, got {describe(mask)}")
    shape = shapes.common_shape(op, input._array.shape, mask._array.shape)
    chosen, available = mask.expand(shape), describe(source)

    def check(count: Array, size: int = source.numel()) -> None:
        if count > size:
            raise RuntimeError(f"{op}: the mask takes {count} elements, got {available}")

    check_values(check, chosen.sum())
    # The first of these stands wherever the mask has taken none yet.
    values = cat([source.new_zeros(1), source.flatten()])
    return values[chosen.flatten().cumsum(0)].view(shape).where(chosen, input)


def _with_part(op: str, input: Tensor, src: Tensor, dim: int, part: int | slice) -> Tensor:
    index = shapes.along(dim, part)
    if checks.array_of(op, src).shape != (shape := input._array[(*index, ...)].shape):
        raise RuntimeError(f"{op}: expected a source of shape {list(shape)}, got {describe(src)}")
    result = input.clone()
    result[index] = src
    return result


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`input`, with `src` in place of its part `start:end:step` along `dim`."""
    dim = shapes.existing_dim("slice_scatter", dim, checks.array_of("slice_scatter", input))
    if shapes.whole_number("slice_scatter", "step", step) < 1:
        raise RuntimeError(f"slice_scatter: step must be positive, got {step}")
    return _with_part("slice_scatter", input, src, dim, slice(start, end, step))


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """`input`, with `src` in place of its slice `index` along `dim`."""
    op = "select_scatter"
    dim = shapes.existing_dim(op, dim, checks.array_of(op, input))
    shapes.check_index(op, shapes.whole_number(op, "index", index), dim, input.shape)
    return _with_part(op, input, src, dim, index)


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """Like `index_add`, by "prod", "mean", "amax" or "amin". Ties share the gradient."""
    op = "index_reduce"
    checks.check_choice(op, "reduce", reduce, ("prod", "mean", "amax", "amin"))
    picks, values = _slice_picks(op, input, dim, index, source), with_a_dim(source)
    return combined(op, with_a_dim(input), picks, values, reduce, include_self).view(input.shape)
