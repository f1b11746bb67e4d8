"""Sorting, and what follows from it. NaN comes after every number, and ties keep their order."""

import functools
import math
from collections.abc import Callable
from typing import Any

from zgrad.backends import dtypes, kernels
from zgrad.core.interop import check_values
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.promotion import Operand
from zgrad.ops.shapes import describe_dim, numpy_keywords, whole_number, wrap_dim
from zgrad.ops.tensor.creation import as_tensor
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.reductions import ValuesAndIndices
from zgrad.ops.tensor.views import with_a_dim


def _order(op: str, input: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    """The positions along `dim` of the first `count` elements in sorted order."""
    dim = wrap_dim(op, dim, array_of(op, input).ndim)
    rows = with_a_dim(input)._array.swapaxes(dim, -1)
    size = rows.shape[-1]
    count = size if count is None else whole_number(op, "k", count)
    if not 0 <= count <= size:
        raise RuntimeError(f"{op}: {describe_dim(dim, input.shape)} has no {count} elements")
    order = wrap(kernels.argsort(rows, count, bool(descending)).swapaxes(dim, -1)).contiguous()
    return order if input.ndim or not count else order.view(())


@numpy_keywords
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices that sort along `dim`. The sort is stable, whether or not that is asked for."""
    check_choice("argsort", "stable", stable, (False, True))
    return _order("argsort", input, dim, descending)


@numpy_keywords
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesAndIndices:
    """Sort the elements along a dimension.

    Args:
        input: A tensor of any shape.
        dim: The dimension to sort along.
        descending: Whether the largest element comes first.
        stable: True asks that equal elements keep their order, which they always do in zgrad.

    Returns:
        A named tuple of the sorted `values` and of their `indices` in `input`, both in its shape.

    Example:
        >>> values, indices = zgrad.tensor([3, 1, 2]).sort()
        >>> values, indices
        (tensor([1, 2, 3]), tensor([1, 2, 0]))
    """
    check_choice("sort", "stable", stable, (False, True))
    order = _order("sort", input, dim, descending)
    return ValuesAndIndices(input.gather(dim, order), order)


@numpy_keywords
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """Find the `k` largest or smallest elements along a dimension.

    Args:
        input: A tensor of any shape.
        k: How many elements to keep.
        dim: The dimension to search along.
        largest: Whether to keep the largest elements, or else the smallest.
        sorted: False allows any order, but zgrad always returns the best element first.

    Returns:
        A named tuple of `values` and `indices`, each of size `k` along `dim`.

    Example:
        >>> values, indices = zgrad.tensor([3, 9, 1, 7]).topk(2)
        >>> values, indices
        (tensor([9, 7]), tensor([1, 3]))
    """
    check_choice("topk", "sorted", sorted, (False, True))
    order = _order("topk", input, dim, largest, whole_number("topk", "k", k))
    return ValuesAndIndices(input.gather(dim, order), order)


def _sorted_positions(op: str, input: Tensor, dim: int) -> Tensor:
    order = with_a_dim(_order(op, input, dim, descending=False))
    if not order.size(dim):
        raise IndexError(f"{op}: {describe_dim(dim, input.shape)} has no elements")
    return order


def _picked(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> ValuesAndIndices:
    pair = with_a_dim(input).gather(dim, indices), indices
    return ValuesAndIndices(*(x if keepdim and input.ndim else x.squeeze(dim) for x in pair))


@numpy_keywords
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """(values, indices) of the `k`-th smallest along `dim`, counting from 1."""
    if whole_number("kthvalue", "k", k) < 1:
        raise RuntimeError(f"kthvalue: k counts from 1, got {k}")
    order = with_a_dim(_order("kthvalue", input, dim, False, k))
    return _picked(input, dim, order.narrow(dim, k - 1, 1).clone(), keepdim)


def _median(op: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    if dim is None:
        if not array_of(op, input).size:
            check_floats(op, input)
            return input.sum() + math.nan
        flat = input.flatten()
        middle = _median(op, flat.detach(), 0, False).values
        if not flat.requires_grad:
            return middle
        # The largest of the elements that equal it, so that ties share the gradient.
        ties = (flat == middle) | (flat.isnan() & middle.isnan())
        sign = where(middle == -math.inf, -1, 1)
        return (flat * sign).masked_fill(~ties, -math.inf).amax() * sign
    order = _sorted_positions(op, input, dim)
    numbers = (~with_a_dim(input).isnan()).sum(dim, True)
    rank = (numbers - 1).clamp(min=0) // 2
    if op == "median":  # the first NaN, if there is one
        rank = where(numbers < order.size(dim), numbers, rank)
    return _picked(input, dim, order.gather(dim, rank), keepdim)


@numpy_keywords
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The lower median: of all elements, or along `dim` as (values, indices). NaN if any is."""
    return _median("median", input, dim, keepdim)


@numpy_keywords
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median`, of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


@numpy_keywords
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """(values, indices) of the commonest element along `dim`: the least such, at its last place."""
    order = _sorted_positions("mode", input, dim)
    rows = with_a_dim(input.detach()).gather(dim, order).transpose(dim, -1)._array
    starts, ends = (wrap(kernels.searchsorted(rows, rows, right)) for right in (False, True))
    last = ends.gather(-1, (ends - starts).argmax(-1, True)) - 1
    return _picked(input, dim, order.gather(dim, last.transpose(dim, -1)), keepdim)


def _check_shares(op: str, shares: Any) -> None:
    if not ((shares >= 0) & (shares <= 1)).all():
        raise RuntimeError(f"{op}: q must be from 0 to 1, got {shares}")


def _quantiles(op: str, summary: str, *, skips_nan: bool) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        q: Operand,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        check_floats(op, input)
        roundings = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}
        check_choice(op, "interpolation", interpolation, ("linear", "midpoint", *roundings))
        if not input.numel() or (isinstance(q, Tensor) and q.ndim > 1):
            raise RuntimeError(f"{op}: cannot take {q} of {describe(input)}")
        shares = as_tensor(q, input.dtype if input.element_size() > 2 else dtypes.float32)
        check_values(functools.partial(_check_shares, op), shares)
        if dim is None:
            rows = input.reshape(*[1] * (input.ndim * keepdim), -1)
        else:
            dim = wrap_dim(op, dim, input.ndim)
            rows = input.unsqueeze(-1).transpose(dim, -1)
            rows = rows if keepdim or not input.ndim else rows.squeeze(dim)
        rows, size = sort(rows).values, rows.size(-1)
        shares = shares.double() if size > 2**24 else shares  # float32 could not tell ranks apart
        if skips_nan:
            ranks = shares.flatten() * (size - 1 - rows.isnan().sum(-1, keepdim=True)).clamp(min=0)
        else:  # NaNs sort last
            ranks = where(rows[..., -1:].isnan(), size - 1, shares.flatten() * (size - 1))

        def at(rounding: Any) -> Tensor:
            return rows.gather(-1, rounding(ranks).long())

        if interpolation in roundings:
            result = at(roundings[interpolation])
        else:
            weight = ranks - ranks.detach().floor() if interpolation == "linear" else 0.5
            result = at(Tensor.floor).lerp(at(Tensor.ceil), weight).to(input.dtype)
        return result.movedim(-1, 0) if shares.ndim else result.squeeze(-1)

    function.__name__ = function.__qualname__ = op
    function.__doc__ = summary
    return numpy_keywords(autocast_float32(function))


quantile = _quantiles(
    "quantile",
    "The quantiles along `dim`, or of all elements. A vector `q` adds a first dimension.",
    skips_nan=False,
)
nanquantile = _quantiles("nanquantile", "`quantile` of what is not NaN.", skips_nan=True)
