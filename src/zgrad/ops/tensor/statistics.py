"""Variances and covariances."""

from collections.abc import Callable

from zgrad.backends.storage import Shape
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_floats, check_inexact
from zgrad.ops.promotion import as_floating, widened
from zgrad.ops.shapes import Dims, numpy_keywords
from zgrad.ops.tensor.norms import root_of_powers, squared_sizes
from zgrad.ops.tensor.reductions import (
    finished,
    magnitude,
    mean,
    reduced_axes,
    reduced_count,
    sum_over,
)


def centered(input: Tensor, axes: Shape) -> Tensor:
    """`input` less its mean. The second subtraction takes out the rounding error of the first."""
    rough = input - mean(input, axes, keepdim=True)
    return rough - mean(rough.detach(), axes, keepdim=True)


def _mean_square(x: Tensor, axes: Shape, divisor: float) -> Tensor:
    scale = magnitude(x, axes)
    result = sum_over(squared_sizes(x.detach() / scale), axes, True, divisor) * scale * scale
    return record("var", result._array, _mean_square_backward, x, x, divisor)


def _mean_square_backward(grad: Tensor, x: Tensor, divisor: float) -> Tensor:
    return grad * (x.conj() / (divisor / 2))


def _deviations(
    op: str, input: Tensor, dim: Dims, unbiased: bool | None, correction: float | None
) -> tuple[Tensor, Shape, float]:
    """From the mean; and the axes, and the degrees of freedom."""
    check_inexact(op, input)
    if isinstance(dim, bool):  # var(unbiased)
        dim, unbiased = None, dim
    if correction is not None and unbiased is not None:
        raise TypeError(f"{op}: give correction or unbiased, not both")
    lost = (unbiased is not False) if correction is None else correction
    axes = reduced_axes(op, input, dim)
    return centered(widened(input), axes), axes, max(reduced_count(input, axes) - lost, 0)


@numpy_keywords
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Compute the variance, which is the sum of squared deviations over `count - correction`.

    Args:
        input: Floating-point or complex numbers of any shape.
        dim: The dimension or dimensions to reduce, or None for all of them.
        unbiased: An older way to give `correction`, in which True means 1 and False means 0.
        keepdim: Whether the reduced dimensions stay, with size 1.
        correction: What to subtract from the count. The default is 1, which suits a sample.

    Returns:
        The variances, without the reduced dimensions unless `keepdim` is true.

    Example:
        >>> x = zgrad.tensor([1.0, 3.0])
        >>> x.var(), x.var(correction=0)
        (tensor(2.), tensor(1.))
    """
    x, axes, freedom = _deviations("var", input, dim, unbiased, correction)
    return finished(_mean_square(x, axes, freedom), input, axes, keepdim)


@numpy_keywords
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """Compute the standard deviation, which is the square root of `var`.

    Args:
        input: Floating-point or complex numbers of any shape.
        dim: The dimension or dimensions to reduce, or None for all of them.
        unbiased: An older way to give `correction`, in which True means 1 and False means 0.
        keepdim: Whether the reduced dimensions stay, with size 1.
        correction: What to subtract from the count. The default is 1, which suits a sample.

    Returns:
        The deviations, without the reduced dimensions unless `keepdim` is true.

    Example:
        >>> zgrad.tensor([1.0, 3.0]).std()
        tensor(1.4142)
    """
    x, axes, freedom = _deviations("std", input, dim, unbiased, correction)
    return finished(root_of_powers("std", x, 2, axes, freedom), input, axes, keepdim)


def _with_mean(spread: Callable[..., Tensor]) -> Callable[..., tuple[Tensor, Tensor]]:
    op = f"{spread.__name__}_mean"

    def function(
        input: Tensor,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        check_floats(op, input)
        axes = reduced_axes(op, input, None if isinstance(dim, bool) else dim)
        average = mean(input, axes, keepdim)
        return spread(input, dim, unbiased, keepdim, correction=correction), average

    function.__name__ = function.__qualname__ = op
    function.__doc__ = f"(`{spread.__name__}`, `mean`)"
    return numpy_keywords(function)


var_mean, std_mean = _with_mean(var), _with_mean(std)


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
