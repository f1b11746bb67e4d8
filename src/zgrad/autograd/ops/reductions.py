"""Reductions. Each takes `dim` (by default, all) and `keepdim`, which leaves those with size 1."""

import builtins
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from zgrad.autograd.ops import arithmetic
from zgrad.autograd.ops.checks import (
    Dims,
    array_of,
    check_broadcasts_to,
    check_dtype,
    check_inexact,
    integers,
    numpy_keywords,
    wrap_dim,
    wrap_dims,
)
from zgrad.autograd.ops.comparison import where
from zgrad.autograd.ops.conversion import cast
from zgrad.autograd.ops.creation import Sizes
from zgrad.autograd.ops.promotion import as_floating
from zgrad.autograd.tape import Output, record
from zgrad.autograd.tensor import Tensor, wrap
from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, Shape


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def reduced_axes(op: str, input: Tensor, dim: Dims) -> Shape:
    """As in PyTorch, an empty list of dimensions means all of them."""
    ndim = array_of(op, input).ndim
    if dim is None or (isinstance(dim, (tuple, list)) and not dim):
        return tuple(range(ndim))
    return wrap_dims(op, dim, ndim)


def reduced_count(input: Tensor, axes: Shape) -> int:
    return math.prod(input._array.shape[axis] for axis in axes)


def _squeezed(array: Array, axes: Shape, keepdim: bool) -> Array:
    return array if keepdim else array.squeeze(axes)


def widened(input: Tensor) -> Tensor:
    """Half precision is too narrow for a sum that is only a step towards the result."""
    return input.float() if input.dtype in dtypes.HALVES else input


@numpy_keywords
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum. Integers and booleans add up as int64."""
    axes = reduced_axes("sum", input, dim)
    if dtype is not None:
        input = cast(input, check_dtype("sum", dtype))
    kept = kernels.sum(input._array, axes)
    total = _squeezed(kept, axes, keepdim)
    result = record("sum", total, _sum_backward, input, kept.shape, input._array.shape)
    return result if dtype is None else cast(result, dtype)


def _sum_backward(grad: Tensor, kept_shape: Shape, shape: Shape) -> Tensor:
    return (grad.reshape(kept_shape) if grad.ndim else grad).expand(shape)


def sum_to_size(self: Tensor, *size: Sizes) -> Tensor:
    """Sum down to a shape that broadcasts to this tensor's."""
    shape, own = integers("sum_to_size", size), self._array.shape
    if shape == own:
        return self
    check_broadcasts_to("sum_to_size", shape, own)
    padded = (-1,) * (len(own) - len(shape)) + shape
    kept = kernels.sum(self._array, tuple([d for d in range(len(own)) if padded[d] != own[d]]))
    return record("sum", kept.reshape(shape), _sum_backward, self, kept.shape, own)


@numpy_keywords
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean."""
    axes = reduced_axes("mean", input, dim)
    input = input.to(dtype=dtype)
    check_inexact("mean", input)
    return cast(sum(widened(input), axes, keepdim) / reduced_count(input, axes), input.dtype)


def _squared_sizes(input: Tensor) -> Tensor:
    return input.real**2 + input.imag**2 if input.is_complex() else input**2


def _variance(
    op: str,
    input: Tensor,
    dim: Dims,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> Tensor:
    check_inexact(op, input)
    if isinstance(dim, bool):  # var(unbiased)
        dim, unbiased = None, dim
    if correction is not None and unbiased is not None:
        raise TypeError(f"{op}: give correction or unbiased, not both")
    lost = (unbiased is not False) if correction is None else correction
    axes, wide = reduced_axes(op, input, dim), widened(input)
    squares = _squared_sizes(wide - mean(wide, axes, keepdim=True))
    return sum(squares, axes, keepdim) / builtins.max(reduced_count(input, axes) - lost, 0)


@numpy_keywords
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance: squared deviations over the count less `correction`, which defaults to 1."""
    variance = _variance("var", input, dim, unbiased, keepdim, correction)
    return cast(variance, input.dtype.to_real())


@numpy_keywords
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    variance = _variance("std", input, dim, unbiased, keepdim, correction)
    return cast(_power(variance, 0.5), input.dtype.to_real())


def _power(input: Tensor, exponent: float) -> Tensor:
    """`input ** exponent`, with a gradient of zero rather than infinity at zero."""
    if not input.requires_grad:
        return input**exponent
    is_zero = input == 0
    return where(is_zero, input.detach() ** exponent, where(is_zero, 1, input) ** exponent)


@numpy_keywords
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The p-norm of the elements, taken as a vector. "fro" means 2."""
    order = 2 if p is None or p == "fro" else p
    if isinstance(order, str):
        raise ValueError(f"norm: p must be a number or 'fro', got {p!r}; see linalg.matrix_norm")
    return p_norm("norm", norm_operand("norm", input, dtype), order, dim, keepdim)


def norm_operand(op: str, input: Tensor, dtype: DType | None) -> Tensor:
    """`input` in the dtype that its norm is to be computed in."""
    check_inexact(op, input)
    if dtype is None:
        return input
    is_wider = dtypes.promote_types(input.dtype, check_dtype(op, dtype)) is dtype
    if not is_wider or dtype.is_complex != input.is_complex():
        raise RuntimeError(f"{op}: dtype must be {input.dtype} or wider, got {dtype}")
    return cast(input, dtype)


def p_norm(op: str, input: Tensor, order: float, dim: Dims, keepdim: bool) -> Tensor:
    axes, wide = reduced_axes(op, input, dim), widened(input)
    if order < 0 or order == math.inf:
        _check_not_empty(op, input, axes)
    if math.isinf(order):
        result = (amax if order > 0 else amin)(wide.abs(), axes, keepdim)
    elif order == 0:
        result = sum(where(wide.isnan(), 1, wide.abs().sign()), axes, keepdim)
    else:
        power = _power if order < 1 else pow
        powers = _squared_sizes(wide) if order == 2 else power(wide.abs(), order)
        result = _power(sum(powers, axes, keepdim), 1 / order)
    return cast(result, input.dtype.to_real())


@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    input = as_floating("logsumexp", input)
    axes, wide = reduced_axes("logsumexp", input, dim), widened(input)
    shift = (
        amax(wide.detach().real, axes, True) if reduced_count(input, axes) else wide.new_zeros(())
    )
    shift = where(shift.isinf(), 0, shift)
    result = sum((wide - shift).exp(), axes, True).log() + shift
    return cast(result if keepdim else result.squeeze(axes), input.dtype)


def _check_not_empty(op: str, input: Tensor, axes: Shape) -> None:
    if not reduced_count(input, axes):
        error = RuntimeError if len(axes) == input.ndim else IndexError
        raise error(f"{op}: dims {list(axes)} of shape {list(input.shape)} have no elements")


def _extreme(
    op: str, kernel: Callable[..., Array], input: Tensor, dim: Dims, keepdim: bool
) -> Tensor:
    axes = reduced_axes(op, input, dim)
    _check_not_empty(op, input, axes)
    result = _squeezed(kernel(input._array, axes), axes, keepdim)
    return record(op, result, _extreme_backward, input, input, Output(result), axes)


def _extreme_backward(grad: Tensor, input: Tensor, extreme: Tensor, axes: Shape) -> Tensor:
    kept = [1 if axis in axes else size for axis, size in enumerate(input.shape)]
    winners = (input == extreme.reshape(kept)) | input.isnan()
    return where(winners, grad.reshape(kept) / sum(winners, axes, True), 0)


@numpy_keywords
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element. Ties share the gradient equally."""
    return _extreme("amax", kernels.amax, input, dim, keepdim)


@numpy_keywords
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient equally."""
    return _extreme("amin", kernels.amin, input, dim, keepdim)


def _position(
    op: str, kernel: Callable[..., Array], input: Tensor, dim: int | None, keepdim: bool
) -> Tensor:
    ndim = array_of(op, input).ndim
    axes = reduced_axes(op, input, None if dim is None else wrap_dim(op, dim, ndim))
    _check_not_empty(op, input, axes)
    if len(axes) == 1:
        return wrap(_squeezed(kernel(input._array, *axes), axes, keepdim))
    return wrap(kernel(input.flatten()._array, 0).reshape((1,) * ndim if keepdim else ()))


@numpy_keywords
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first largest element."""
    return _position("argmax", kernels.argmax, input, dim, keepdim)


@numpy_keywords
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The index of the first smallest element."""
    return _position("argmin", kernels.argmin, input, dim, keepdim)


def _three_ways(
    op: str,
    whole: Callable[..., Array],
    position: Callable[..., Array],
    pairwise: Callable[[Tensor, Tensor], Tensor],
) -> Callable[..., Any]:
    def function(
        input: Tensor,
        dim: int | Tensor | None = None,
        keepdim: bool = False,
        *,
        other: Tensor | None = None,
    ) -> Any:
        if other is not None and (dim is not None or keepdim):
            raise TypeError(f"{op}: give dim or other, not both")
        if other is not None:
            return pairwise(input, other)
        if isinstance(dim, Tensor):
            return pairwise(input, dim)
        if dim is None:
            return _extreme(op, whole, input, None, keepdim)
        indices = _position(op, position, input, dim, True)
        values = input.gather(dim, indices)
        return ValuesAndIndices(*(x if keepdim else x.squeeze(dim) for x in (values, indices)))

    function.__name__ = op
    function.__doc__ = (
        f"The {op}imum: of all elements; along `dim`, as (values, indices); or, given a second"
        " tensor, of each pair."
    )
    return numpy_keywords(function)


max = _three_ways("max", kernels.amax, kernels.argmax, arithmetic.maximum)
min = _three_ways("min", kernels.amin, kernels.argmin, arithmetic.minimum)


@numpy_keywords
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether any element is not zero."""
    axes = wrap_dims("any", dim, array_of("any", input).ndim)
    return wrap(_squeezed(kernels.sum(input.bool()._array, axes), axes, keepdim)) != 0


@numpy_keywords
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Whether no element is zero."""
    axes = wrap_dims("all", dim, array_of("all", input).ndim)
    return ~any(input.logical_not(), axes, keepdim)
