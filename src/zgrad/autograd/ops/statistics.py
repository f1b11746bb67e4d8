"""Further reductions, each a few lines over the basic ones."""

from typing import NamedTuple

from zgrad.autograd.ops.checks import Dims, array_of, check_floats, common_shape, numpy_keywords
from zgrad.autograd.ops.precision import autocast_float32
from zgrad.autograd.ops.promotion import as_floating, widened
from zgrad.autograd.ops.reductions import centered, magnitude, reduced_axes, reduced_count, sum_over
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends.dtypes import DType


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero, along `dim` or in all."""
    axes = reduced_axes("count_nonzero", input, dim)
    return input.bool().sum(axes)


def count_equal(input: Tensor, other: Tensor, dim: Dims = None) -> Tensor:
    """How many pairs of elements are equal, along `dim` or in all. The two broadcast."""
    shape = common_shape("count_equal", *(array_of("count_equal", x).shape for x in (input, other)))
    axes = reduced_axes("count_equal", input.expand(shape), dim)
    return (input == other).sum(axes)


@numpy_keywords
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum of the elements that are not NaN."""
    axes = reduced_axes("nansum", input, dim)
    return input.masked_fill(input.isnan(), 0).sum(axes, keepdim, dtype=dtype)


@numpy_keywords
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean of the elements that are not NaN."""
    axes = reduced_axes("nanmean", input, dim)
    check_floats("nanmean", input)
    input = input.to(dtype=dtype)
    is_nan, room = input.isnan(), 2.0 ** reduced_count(input, axes).bit_length()
    total = sum_over(widened(input).masked_fill(is_nan, 0), axes, keepdim, room)
    return (total / ((~is_nan).sum(axes, keepdim).to(total.dtype) / room)).to(input.dtype)


@numpy_keywords
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """(min, max), along `dim` or of all elements."""
    axes = reduced_axes("aminmax", input, dim)
    if not reduced_count(input, axes):
        raise RuntimeError(f"aminmax: dims {list(axes)} of {describe(input)} have no elements")
    return MinAndMax(input.amin(axes, keepdim), input.amax(axes, keepdim))


def _mean_beside(op: str, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    check_floats(op, input)
    return input.mean(reduced_axes(op, input, None if isinstance(dim, bool) else dim), keepdim)


@numpy_keywords
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """(`var`, `mean`)"""
    mean = _mean_beside("var_mean", input, dim, keepdim)
    return input.var(dim, unbiased, keepdim, correction=correction), mean


@numpy_keywords
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """(`std`, `mean`)"""
    mean = _mean_beside("std_mean", input, dim, keepdim)
    return input.std(dim, unbiased, keepdim, correction=correction), mean


def _centered_rows(op: str, input: Tensor) -> Tensor:
    if array_of(op, input).ndim > 2 or input._array.dtype.kind in "bc":
        raise RuntimeError(f"{op}: expected at most a matrix of numbers, got {describe(input)}")
    rows = widened(as_floating(op, input)).reshape((1, 1, *input.shape)[-2:])
    return centered(rows, (1,))


@autocast_float32
def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """The covariances of the rows of (variables, observations). One variable gives a number."""
    rows = _centered_rows("cov", input)
    covariance = rows / max(rows.size(1) - correction, 0) @ rows.mT
    return covariance.squeeze().to(as_floating("cov", input).dtype)


@autocast_float32
def corrcoef(input: Tensor) -> Tensor:
    """The correlations of the rows of (variables, observations). One variable gives a number."""
    rows = _centered_rows("corrcoef", input)
    units = rows / magnitude(rows, (1,))
    covariance = units @ units.mT
    spread = covariance.diagonal().sqrt()
    correlation = (covariance / spread / spread.unsqueeze(1)).clamp(-1, 1)
    return correlation.squeeze().to(as_floating("corrcoef", input).dtype)
