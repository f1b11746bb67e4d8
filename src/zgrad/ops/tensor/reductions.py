"""Reductions. Each takes `dim` (by default, all) and `keepdim`, which leaves those with size 1."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, Shape
from zgrad.core.tape import Output, record
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.casts import cast
from zgrad.ops.checks import Example, array_of, check_dtype, check_floats, check_inexact
from zgrad.ops.promotion import as_floating, widened
from zgrad.ops.shapes import (
    Dims,
    Sizes,
    check_broadcasts_to,
    common_shape,
    integers,
    numpy_keywords,
    wrap_dim,
    wrap_dims,
)
from zgrad.ops.tensor.elementwise import extrema
from zgrad.ops.tensor.elementwise.comparison import where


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


@numpy_keywords
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Add up the elements. Integers and booleans add up as int64.

    Args:
        input: A tensor of any shape.
        dim: The dimension or dimensions to reduce, or None for all of them.
        keepdim: Whether the reduced dimensions stay, with size 1.
        dtype: A dtype to cast `input` to first.

    Returns:
        The sums, without the reduced dimensions unless `keepdim` is true.

    Example:
        >>> x = zgrad.tensor([[1, 2], [3, 4]])
        >>> x.sum(), x.sum(0)
        (tensor(10), tensor([4, 6]))
    """
    axes = reduced_axes("sum", input, dim)
    if dtype is not None:
        input = cast(input, check_dtype("sum", dtype))
    result = sum_over(input, axes, keepdim, 1)
    return result if dtype is None else cast(result, dtype)


def sum_over(input: Tensor, axes: Shape, keepdim: bool, divisor: float) -> Tensor:
    """The sum over `divisor`, which is right also where the sum alone would overflow."""
    kept = kernels.sum(input._array, axes, divisor)
    total = _squeezed(kept, axes, keepdim)
    return record("sum", total, _sum_backward, input, kept.shape, input._array.shape, divisor)


def _sum_backward(grad: Tensor, kept_shape: Shape, shape: Shape, divisor: float = 1) -> Tensor:
    grad = grad if divisor == 1 else grad / divisor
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
    """Average the elements.

    Args:
        input: Floating-point or complex numbers of any shape. Integers need a `dtype`.
        dim: The dimension or dimensions to reduce, or None for all of them.
        keepdim: Whether the reduced dimensions stay, with size 1.
        dtype: A dtype to cast `input` to first.

    Returns:
        The means, without the reduced dimensions unless `keepdim` is true.

    Example:
        >>> zgrad.tensor([[1.0, 3.0], [5.0, 9.0]]).mean(1, keepdim=True)
        tensor([[2.],
                [7.]])
    """
    axes = reduced_axes("mean", input, dim)
    input = input.to(dtype=dtype)
    check_inexact("mean", input)
    return sum_over(input, axes, keepdim, reduced_count(input, axes))


def magnitude(input: Tensor, axes: Shape) -> Tensor:
    """A power of two near the largest size along `axes`, which keep size 1. It has no gradient.

    Dividing by it rounds nothing, and leaves numbers whose squares are in range.
    """
    if not reduced_count(input, axes):
        return input.new_ones((), dtype=input.dtype.to_real())
    limit = -math.log2(dtypes.finfo(input.dtype.to_real()).tiny)
    largest = kernels.amax(input.detach().abs()._array, wrap_dims("magnitude", axes, input.ndim))
    exponent = kernels.floor(kernels.log2(largest))
    return wrap(kernels.exp2(kernels.minimum(kernels.maximum(exponent, -limit), limit)))


def shrunk(input: Tensor, axes: Shape) -> tuple[Tensor, Tensor]:
    """`input` over its `magnitude` where that is above 1, in at least float32; and the divisor."""
    wide = widened(input)
    scale = magnitude(wide, axes).clamp(min=1)
    return wide / scale, scale


def finished(kept: Tensor, input: Tensor, axes: Shape, keepdim: bool) -> Tensor:
    return cast(kept if keepdim else kept.squeeze(axes), input.dtype.to_real())


@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Compute `log(sum(exp(input)))` in a way that does not overflow.

    Args:
        input: A tensor of any shape.
        dim: The dimension or dimensions to reduce.
        keepdim: Whether the reduced dimensions stay, with size 1.

    Returns:
        The results, without the reduced dimensions unless `keepdim` is true.

    Example:
        >>> zgrad.tensor([100.0, 100.0]).logsumexp(0)
        tensor(100.6931)
    """
    input = as_floating("logsumexp", input)
    axes, wide = reduced_axes("logsumexp", input, dim), widened(input)
    is_empty = not reduced_count(input, axes)
    shift = wide.new_zeros(()) if is_empty else amax(wide.detach().real, axes, True)
    shift = where(shift.isinf(), 0, shift)
    # The largest term is 1, which is kept apart since it may drown the others.
    is_top = (wide == shift).to(wide.dtype)
    excess = sum((wide - shift).exp() - is_top, axes, True) + (sum(is_top, axes, True) - 1)
    result = excess.log1p() + shift
    return cast(result if keepdim else result.squeeze(axes), input.dtype)


def check_not_empty(op: str, input: Tensor, axes: Shape) -> None:
    if not reduced_count(input, axes):
        error = RuntimeError if len(axes) == input.ndim else IndexError
        raise error(f"{op}: dims {list(axes)} of shape {list(input.shape)} have no elements")


def _extreme(
    op: str, kernel: Callable[..., Array], input: Tensor, dim: Dims, keepdim: bool
) -> Tensor:
    axes = reduced_axes(op, input, dim)
    check_not_empty(op, input, axes)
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
    check_not_empty(op, input, axes)
    if len(axes) == 1:
        return wrap(_squeezed(kernel(input._array, *axes), axes, keepdim))
    return wrap(kernel(input.flatten()._array, 0).reshape((1,) * ndim if keepdim else ()))


@numpy_keywords
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Find the index of the largest element, or of the first of several that are equal.

    Args:
        input: A tensor of any shape.
        dim: The dimension to search along. With None, the index counts all the elements in
            row-major order.
        keepdim: Whether the reduced dimension stays, with size 1.

    Returns:
        The indices as int64, without `dim` unless `keepdim` is true.

    Example:
        >>> zgrad.tensor([[1, 9, 3], [7, 2, 7]]).argmax(1)
        tensor([1, 0])
    """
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
    example: Example,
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
    function.__doc__ = f"""Find the {op}imum of all elements, along a dimension, or of pairs.

    Args:
        input: A tensor of any shape.
        dim: The dimension to reduce, or None for all of them. A tensor here stands for `other`.
        keepdim: Whether the reduced dimension stays, with size 1.
        other: A tensor that broadcasts with `input`, to compare element by element.

    Returns:
        A 0-d tensor by default. With `dim`, a named tuple of the `values` and their `indices`.
        With `other`, a tensor in the shape that the two broadcast to.

    Example:
        >>> x = zgrad.tensor([[1, 9], [7, 2]])
        >>> {example[0]}
        {example[1]}
    """
    return numpy_keywords(function)


max = _three_ways(
    "max",
    kernels.amax,
    kernels.argmax,
    extrema.maximum,
    ("x.max(), x.max(1).indices", "(tensor(9), tensor([1, 0]))"),
)
min = _three_ways(
    "min",
    kernels.amin,
    kernels.argmin,
    extrema.minimum,
    ("x.min(), x.min(1).indices", "(tensor(1), tensor([0, 1]))"),
)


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


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """How many elements are not zero, along `dim` or in all."""
    axes = reduced_axes("count_nonzero", input, dim)
    return input.bool().sum(axes)


def count_equal(input: Tensor, other: Tensor, dim: Dims = None) -> Tensor:
    """Count the places at which two tensors are equal.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`.
        dim: The dimension or dimensions to count along, or None for all of them.

    Returns:
        The counts as int64, without the dimensions that were counted along.

    Example:
        >>> zgrad.primitives.count_equal(zgrad.tensor([1, 2, 3]), zgrad.tensor([1, 0, 3]))
        tensor(2)
    """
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
