"""Reductions, scans and sorting. IBM's compiler wants a reduction to keep its dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.dtypes import DType, int64
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import cast, computed, form, nodes, scalar, with_size, working_dtype
from zgrad.onnx.sizes import same
from zgrad.onnx.trace import current
from zgrad.ops.promotion import widened
from zgrad.ops.tensor import norms, reductions, scans, sorting, statistics
from zgrad.ops.tensor.reductions import ValuesAndIndices, reduced_axes, reduced_count
from zgrad.ops.tensor.scans import accumulator


def reduced(op_type: str, x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    if not (axes := list(reduced_axes("export", x, dim))):
        return x.clone()
    shape = [1 if d in axes else size for d, size in enumerate(x.shape)]
    if op_type == "ReduceSum" or current().opset >= 18:
        result = computed(op_type, x, axes, shape=shape)
    else:
        result = computed(op_type, x, shape=shape, axes=axes)
    return result if keepdim else result.squeeze(axes)


def _total(op_type: str) -> Callable[..., Tensor]:
    return lambda x, dim, keep, dtype: reduced(op_type, accumulator(op_type, x, dtype), dim, keep)


form(reductions.sum)(_total("ReduceSum"))
form(reductions.mean)(_total("ReduceMean"))
form(scans.prod)(_total("ReduceProd"))
form(reductions.amax)(lambda x, dim, keepdim: reduced("ReduceMax", x, dim, keepdim))
form(reductions.amin)(lambda x, dim, keepdim: reduced("ReduceMin", x, dim, keepdim))
form(reductions.any)(lambda x, dim, keepdim: x.bool().sum(dim, keepdim) > 0)
form(reductions.all)(lambda x, dim, keepdim: x.logical_not().sum(dim, keepdim) == 0)


@form(reductions.logsumexp)
def _logsumexp(x: Tensor, dim: Any, keepdim: bool) -> Tensor:
    x = x if x.is_floating_point() else x.float()
    top = x.amax(dim, True)
    top = top.where(top.isfinite(), 0)
    result = (x - top).exp().sum(dim, True).log() + top
    return result if keepdim else result.squeeze(reduced_axes("export", x, dim))


def _place(op_type: str) -> Callable[..., Tensor]:
    def find(x: Tensor, dim: int | None, keepdim: bool) -> Tensor:
        if dim is None or not x.ndim:
            return find(x.flatten(), 0, False).view([1] * (x.ndim * keepdim))
        places = computed(op_type, x, shape=with_size(x.shape, dim, 1), dtype=int64, axis=dim)
        return places if keepdim else places.squeeze(dim)

    return find


def _extreme(name: str) -> Callable[..., Any]:
    def find(x: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
        if other is not None or isinstance(dim, Tensor):
            return getattr(x, f"{name}imum")(dim if other is None else other)
        values = getattr(x, f"a{name}")(dim, keepdim)
        if dim is None:
            return values
        return ValuesAndIndices(values, getattr(x, f"arg{name}")(dim, keepdim))

    return find


form(reductions.argmax)(_place("ArgMax"))
form(reductions.argmin)(_place("ArgMin"))
form(reductions.max)(_extreme("max"))
form(reductions.min)(_extreme("min"))


@form(statistics.var)
def _var(x: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, correction: Any) -> Any:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    correction = int(unbiased is not False) if correction is None else correction
    count = scalar(reduced_count(x, reduced_axes("var", x, dim)), working_dtype(x.dtype))
    squares = (widened(x) - widened(x).mean(dim, True)).square().sum(dim, keepdim)
    return (squares / (count - correction).clamp(min=0)).to(x.dtype)


form(statistics.std)(lambda *given: _var(*given).sqrt())


@form(norms.root_of_powers)
def _root_of_powers(_op: str, x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    if order == 2 and x.ndim:
        return reduced("ReduceL2", x, axes, True)
    return (x.abs() ** order).sum(axes, True) ** (1 / order)


form(reductions.magnitude)(lambda x, _axes: scalar(1, x.dtype))  # a guard against overflow
form(reductions.check_not_empty)(lambda *_: None)
form(reductions.sum_over)(
    lambda x, axes, keepdim, divisor: (x.sum(axes, keepdim) if axes else x) / divisor
)
form(reductions.nanmean)(
    lambda x, dim, keepdim: x.nansum(dim, keepdim) / (~x.isnan()).sum(dim, keepdim)
)


@form(scans.cumsum)
def _cumsum(x: Tensor, dim: int, dtype: DType | None) -> Tensor:
    x = accumulator("cumsum", x, dtype)
    return computed("CumSum", x, scalar(dim, int64)) if x.ndim else x.clone()


@form(sorting.topk)
def _topk(x: Tensor, k: Any, dim: int, largest: bool, _sorted: bool = True) -> Any:
    if not x.ndim:
        return ValuesAndIndices(x.clone(), x.new_zeros((), dtype=int64))
    shape, wide = with_size(x.shape, dim, k), x.to(working_dtype(x.dtype))
    results = (shape, wide.dtype), (shape, int64)
    values, places = nodes("TopK", (wide, [k]), *results, axis=dim, largest=int(largest))
    return ValuesAndIndices(cast(values, x.dtype), places)


@form(sorting.sort)
def _sort(x: Tensor, dim: int, descending: bool, _stable: bool) -> Any:
    return _topk(x, x.size(dim) if x.ndim else 1, dim, descending)


@form(sorting.kthvalue)
def _kthvalue(x: Tensor, k: Any, dim: int, keepdim: bool) -> Any:
    if not x.ndim:
        return x.sort()
    found = (each.narrow(dim, k - 1, 1) for each in x.sort(dim))
    return ValuesAndIndices(*(each if keepdim else each.squeeze(dim) for each in found))


@form(sorting.median)
def _median(x: Tensor, dim: int | None, keepdim: bool) -> Any:
    if same(x.numel(), 0) and dim is None:
        return scalar(math.nan, x.dtype)
    if dim is None:
        return _median(x.flatten(), 0, False).values
    values, places = x.kthvalue((x.size(dim) + 1) // 2 if x.ndim else 1, dim, keepdim)
    has_nan, first_nan = x.isnan().max(dim, keepdim)
    values = values.masked_fill(has_nan, math.nan) if x.is_floating_point() else values
    return ValuesAndIndices(values, first_nan.where(has_nan, places))


form(sorting.argsort)(lambda *given: _sort(*given).indices)
