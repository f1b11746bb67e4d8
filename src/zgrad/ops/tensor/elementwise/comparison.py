"""Comparisons, tests of each element, and choosing by a condition."""

import math
from collections.abc import Callable
from typing import Any

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, adopt
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.casts import cast
from zgrad.ops.checks import array_of, check_same_dtype, real_array
from zgrad.ops.promotion import Operand, check_operands, promote_by_value, promote_to_tensors
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.creation import as_element, full_like, ones_like

Binary = Callable[[Tensor, Operand], Tensor]


def _comparison(op: str, symbol: str, kernel: Callable[[Array, Array], Array]) -> Binary:
    def compare(input: Tensor, other: Operand) -> Tensor:
        a, b = promote_by_value(op, input, other)
        return wrap(kernel(a._array, b._array))

    compare.__name__, compare.__doc__ = op, f"`input {symbol} other`, for each element."
    return compare


eq = _comparison("eq", "==", kernels.eq)
ne = _comparison("ne", "!=", kernels.ne)
lt = _comparison("lt", "<", kernels.lt)
le = _comparison("le", "<=", kernels.le)
gt = _comparison("gt", ">", lambda a, b: kernels.lt(b, a))
ge = _comparison("ge", ">=", lambda a, b: kernels.le(b, a))


def isnan(input: Tensor) -> Tensor:
    """True for each NaN."""
    array = array_of("isnan", input)
    return wrap(kernels.ne(array, array))


def isinf(input: Tensor) -> Tensor:
    """True for each infinity, of either sign."""
    if array_of("isinf", input).dtype.kind == "c":
        return isinf(input.real) | isinf(input.imag)
    if not input.is_floating_point():
        return full_like(input, False, dtype=dtypes.bool_)
    return eq(input.detach().abs(), math.inf)


def isfinite(input: Tensor) -> Tensor:
    """True for each element that is neither infinite nor NaN."""
    array_of("isfinite", input)
    return ~(isnan(input) | isinf(input))


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """True where `|input - other| <= atol + rtol * |other|`."""
    check_same_dtype("isclose", input, other)
    common_shape("isclose", input._array.shape, other._array.shape)
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: rtol and atol cannot be negative, got {rtol} and {atol}")
    wide = dtypes.complex128 if input.is_complex() else dtypes.float64
    a, b = cast(input.detach(), wide), cast(other.detach(), wide)
    distance = (a - b).abs()
    if input.dtype in (dtypes.int64, dtypes.uint64):  # which float64 does not hold exactly
        distance = (input.maximum(other) - input.minimum(other)).to(dtypes.uint64).double()
    close = (input == other) | (isfinite(distance) & (distance <= atol + rtol * b.abs()))
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Test whether `abs(input - other) <= atol + rtol * abs(other)` for every element.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`.
        rtol: The part of the tolerance that is relative to `other`.
        atol: The absolute part of the tolerance.
        equal_nan: Whether two NaNs count as close.

    Returns:
        A Python bool.

    Example:
        >>> x = zgrad.tensor([1.0, 100.0])
        >>> zgrad.allclose(x, x + 0.01), zgrad.allclose(x, x + 0.01, atol=0.1)
        (False, True)
    """
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Test whether two tensors have the same shape and exactly the same values.

    Args:
        input: A tensor of any shape.
        other: Another tensor. Nothing is broadcast, and NaN equals nothing.

    Returns:
        A Python bool.

    Example:
        >>> zgrad.equal(zgrad.ones(2), zgrad.ones(2)), zgrad.equal(zgrad.ones(2), zgrad.ones(1))
        (True, False)
    """
    same_shape = array_of("equal", input).shape == array_of("equal", other).shape
    return same_shape and bool(eq(input, other).all())


def contains(self: Tensor, element: Operand) -> bool:
    return bool(eq(self, element).any())


def _choose(op: str, condition: Tensor, chosen: Operand, other: Operand) -> Tensor:
    if array_of(op, condition).dtype.kind != "b":
        raise RuntimeError(f"{op}: the condition must be a bool tensor, got {describe(condition)}")
    check_operands(op, condition, chosen, other)
    a, b = promote_to_tensors(op, chosen, other)
    result = kernels.where(condition._array, a._array, b._array)
    return record_joint(op, result, _where_backward, (a, b), condition)


def _where_backward(grad: Tensor, wanted: Wanted, condition: Tensor) -> Grads:
    return (
        where(condition, grad, 0) if wanted[0] else None,
        where(condition, 0, grad) if wanted[1] else None,
    )


def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    return _choose("where", condition, input, other)


def where_or_positions(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Any:
    """Choose each element from `input` where a condition is true, and from `other` elsewhere.

    Args:
        condition: A bool tensor.
        input: A tensor or a number.
        other: A tensor or a number.

    Returns:
        A tensor in the shape that all three broadcast to. Given only `condition`, the result is the
        positions at which it is true, as a tuple with a vector for each dimension.

    Example:
        >>> x = zgrad.tensor([-1.0, 2.0, -3.0])
        >>> zgrad.where(x > 0, x, 0.0)
        tensor([0., 2., 0.])
        >>> zgrad.where(x < 0)
        (tensor([0, 2]),)
    """
    if input is None and other is None:
        array_of("where", condition)
        return condition.nonzero(as_tuple=True)
    return where(condition, *check_operands("where", input, other))


def where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` is true, and `other` elsewhere."""
    return where(condition, self, other)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Replace the elements at which a mask is true.

    Args:
        input: A tensor of any shape.
        mask: A bool tensor that broadcasts with `input`.
        value: A number or a 0-d tensor.

    Returns:
        A new tensor in the dtype of `input`.

    Example:
        >>> zgrad.ones(3).masked_fill(zgrad.tensor([False, True, False]), -zgrad.inf)
        tensor([1., -inf, 1.])
    """
    array_of("masked_fill", input)
    if not isinstance(value, Tensor):
        value = wrap(adopt(as_element("masked_fill", value, input.dtype)))
    elif value.ndim:
        raise RuntimeError(f"masked_fill: expected a number or a 0-d tensor, got {describe(value)}")
    return _choose("masked_fill", mask, cast(value, input.dtype), input)


def signbit(input: Tensor) -> Tensor:
    """True for each element whose sign is negative, as it is for -0."""
    array = real_array("signbit", input)
    return (wrap(kernels.total_order(array)) if input.is_floating_point() else input) < 0


def isposinf(input: Tensor) -> Tensor:
    """True for each positive infinity."""
    real_array("isposinf", input)
    return input == math.inf


def isneginf(input: Tensor) -> Tensor:
    """True for each negative infinity."""
    real_array("isneginf", input)
    return input == -math.inf


def isreal(input: Tensor) -> Tensor:
    """True for each element that has no imaginary part."""
    is_complex = array_of("isreal", input).dtype.kind == "c"
    return input.imag == 0 if is_complex else ones_like(input, dtype=dtypes.bool_)
