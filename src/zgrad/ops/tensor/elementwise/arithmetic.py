"""Elementwise arithmetic. Operands broadcast, and may be tensors or numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import HALVES
from zgrad.backends.storage import Array
from zgrad.core.interop import check_values
from zgrad.core.tape import Grads, Output, Wanted, needed_by, record, record_joint
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.checks import check_choice
from zgrad.ops.promotion import (
    Operand,
    check_operands,
    common_dtype,
    integer_operands,
    is_beyond,
    promote,
    promote_by_value,
    promote_to_tensors,
    raw,
    reject_bool,
    result_type,
    rounded_once,
    sparse_among,
    widened,
)
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.elementwise.comparison import where


def _with_alpha(combine: Callable[..., Tensor], a: Any, b: Any, alpha: float) -> Tensor:
    op = combine.__name__
    dtype = result_type(a, b)
    if isinstance(alpha, float) and not dtype._has_gradients:
        raise RuntimeError(f"{op}: alpha must be an integer for {dtype}, got {alpha}")
    if isinstance(alpha, complex) and not dtype.is_complex:
        raise RuntimeError(f"{op}: alpha must be a real number for {dtype}, got {alpha}")

    def formula(x: Operand, y: Operand) -> Tensor:
        x, y = promote(op, x, y)
        return combine(x, y * alpha)

    return rounded_once(formula, *check_operands(op, a, b))


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Compute `input + alpha * other` for each element.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`, or a number.
        alpha: A number that multiplies `other`.

    Returns:
        A tensor in the shape that the two broadcast to, and in their promoted dtype.

    Example:
        >>> zgrad.add(zgrad.tensor([[10], [20]]), zgrad.tensor([1, 2]), alpha=2)
        tensor([[12, 14],
                [22, 24]])
    """
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._add("add", input, other, alpha)  # type: ignore[no-any-return]
    a, b = promote("add", input, other)
    if alpha != 1 or ((a is not input or b is not other) and _narrows_a_scalar(input, other)):
        return _with_alpha(add, input, other, alpha)
    return record_joint("add", kernels.add(raw(a), raw(b)), _add_backward, (a, b))


def _add_backward(grad: Tensor, _wanted: Wanted) -> Grads:
    return grad, grad


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    """Compute `input - alpha * other` for each element.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`, or a number.
        alpha: A number that multiplies `other`.

    Returns:
        A tensor in the shape that the two broadcast to, and in their promoted dtype.

    Example:
        >>> zgrad.sub(zgrad.tensor([10, 20]), zgrad.tensor([1, 2]))
        tensor([ 9, 18])
    """
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._add("sub", input, other, -alpha)  # type: ignore[no-any-return]
    reject_bool("sub", input)
    reject_bool("sub", other)
    a, b = promote("sub", input, other)
    if alpha != 1 or ((a is not input or b is not other) and _narrows_a_scalar(input, other)):
        return _with_alpha(sub, input, other, alpha)
    return record_joint("sub", kernels.sub(raw(a), raw(b)), _sub_backward, (a, b))


def _sub_backward(grad: Tensor, wanted: Wanted) -> Grads:
    return grad, -grad if wanted[1] else None


def _narrows_a_scalar(a: Operand, b: Operand) -> bool:
    """Whether promotion rounds a 0-d tensor, such as a loss's scale, to half precision."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)) or a.dtype is b.dtype:
        return False
    return not (a.ndim and b.ndim) and common_dtype(a, b) in HALVES


def mul(input: Operand, other: Operand) -> Tensor:
    """Compute `input * other` for each element.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`, or a number.

    Returns:
        A tensor in the shape that the two broadcast to, and in their promoted dtype.

    Example:
        >>> zgrad.mul(zgrad.tensor([1, 2]), 0.5)
        tensor([0.5000, 1.0000])
    """
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._scale("mul", input, other)  # type: ignore[no-any-return]
    a, b = promote("mul", input, other)
    if (a is not input or b is not other) and _narrows_a_scalar(input, other):
        return rounded_once(mul, input, other)
    product = kernels.mul(raw(a), raw(b))
    return record_joint("mul", product, _mul_backward, (a, b), needed_by(b, a), needed_by(a, b))


def _mul_backward(grad: Tensor, wanted: Wanted, a: Operand, b: Operand) -> Grads:
    if grad._array.dtype == np.float16:  # a term may leave its range although the sum does not
        grad = grad.float()
    return grad * b if wanted[0] else None, grad * a if wanted[1] else None


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Compute `input / other` for each element.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`, or a number.
        rounding_mode: None for the true quotient, which is a float even for integers. "floor"
            rounds it down, and "trunc" rounds it towards zero.

    Returns:
        A tensor in the shape that the two broadcast to.

    Example:
        >>> x = zgrad.tensor([7, -7])
        >>> x.div(2), x.div(2, rounding_mode="floor")
        (tensor([ 3.5000, -3.5000]), tensor([ 3, -4]))
    """
    if rounding_mode is not None:
        check_choice("div", "rounding_mode", rounding_mode, (None, "floor", "trunc"))
        kernel = kernels.floor_divide if rounding_mode == "floor" else kernels.trunc_divide
        return _rounded_quotient("div", kernel, input, other)
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._scale("div", input, other)  # type: ignore[no-any-return]
    a, b = promote("div", input, other, to_float=True)
    if (a is not input or b is not other) and _narrows_a_scalar(input, other):
        return rounded_once(div, input, other)
    quotient = kernels.div(raw(a), raw(b))
    return record_joint("div", quotient, _div_backward, (a, b), needed_by(b, a), b)


def _div_backward(grad: Tensor, wanted: Wanted, a: Operand, b: Operand) -> Grads:
    if wanted[1] or grad._array.dtype == np.float16:
        grad, a, b = widened(grad), widened(a), widened(b)
    return grad / b if wanted[0] else None, -(grad * (a / b)) / b if wanted[1] else None


def _rounded_quotient(op: str, kernel: kernels.Elementwise, a: Operand, b: Operand) -> Tensor:
    operands = division_operands(op, a, b)
    quotient = record_joint(op, kernel(*map(raw, operands)), _flat_backward, operands)
    return quotient.to(result_type(a, b))


def _flat_backward(grad: Tensor, wanted: Wanted) -> Grads:
    return [zeros_like(grad) if want else None for want in wanted]


def division_operands(op: str, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    dividend, divisor = promote_by_value(op, a, b)
    reject_bool(op, dividend)

    def check_divisors(values: Array) -> None:
        if not values.all():
            raise RuntimeError(f"{op}: integer division by zero")

    if not divisor.dtype._has_gradients:
        check_values(check_divisors, divisor)
    return dividend, divisor


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """`input // other`"""
    return _rounded_quotient("floor_divide", kernels.floor_divide, input, other)


def remainder(input: Operand, other: Operand) -> Tensor:
    """`input % other`, which has the sign of `other`."""
    a, b = division_operands("remainder", input, other)
    rest = kernels.remainder(a._array, b._array)
    saved = needed_by(b, a), needed_by(b, b)
    result = record_joint("remainder", rest, _remainder_backward, (a, b), *saved)
    return result.to(result_type(input, other))


def _remainder_backward(grad: Tensor, wanted: Wanted, a: Tensor, b: Tensor) -> Grads:
    return grad, -grad * (widened(a) // widened(b)) if wanted[1] else None


_FAST_POWERS: dict[float, Callable[[Array], Array]] = {
    2.0: lambda x: kernels.mul(x, x),
    3.0: lambda x: kernels.mul(kernels.mul(x, x), x),
    0.5: kernels.sqrt,
    -0.5: kernels.rsqrt,
    -1.0: lambda x: kernels.div(1.0, x),
}


def pow(input: Operand, exponent: Operand) -> Tensor:
    """Compute `input ** exponent` for each element.

    Args:
        input: The bases, as a tensor or a number.
        exponent: A tensor that broadcasts with `input`, or a number.

    Returns:
        A tensor in the shape that the two broadcast to.

    Example:
        >>> zgrad.tensor([2.0, 3.0]).pow(2)
        tensor([4., 9.])
    """
    base, power = promote("pow", input, exponent)
    if isinstance(power, float):
        fast = _FAST_POWERS.get(power)
        result = fast(base._array) if fast else kernels.pow(base._array, power)
        return record("pow", result, _constant_power_backward, base, base, power)
    if power.dtype in HALVES and (
        not isinstance(input, Tensor) or _narrows_a_scalar(input, exponent)
    ):
        return rounded_once(pow, input, exponent)
    if is_beyond(power.dtype, exponent) and exponent > 0:
        raise RuntimeError(f"pow: {exponent} does not fit in {power.dtype}")
    base, power = promote_to_tensors("pow", base, power)
    reject_bool("pow", base)
    if isinstance(exponent, int) and exponent < 0 and not base.is_complex():
        raise RuntimeError(f"pow: integers cannot be raised to the negative power {exponent}")
    result = kernels.pow(base._array, power._array)
    saved = base, power, needed_by(power, Output(result))
    return record_joint("pow", result, _pow_backward, (base, power), *saved)


def _constant_power_backward(grad: Tensor, base: Tensor, power: float) -> Tensor:
    if power == 0:
        return zeros_like(grad)
    if power == 2:
        return grad * base * 2
    base = widened(base)
    return grad * (power * base ** (power - 1))


def _pow_backward(grad: Tensor, wanted: Wanted, base: Tensor, power: Tensor, y: Tensor) -> Grads:
    base, power, y = widened(base), widened(power), widened(y)
    # The formulas give 0 * inf where these select the limit, which is zero.
    return (
        grad * where((power == 0) & (base == 0), 0, power * base ** (power - 1))
        if wanted[0]
        else None,
        grad * where((base == 0) & (power.real >= 0), 0, y * base.log()) if wanted[1] else None,
    )


def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`"""
    return rounded_once(_from_nearer_end, *check_operands("lerp", input, end, weight))


def _from_nearer_end(start: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Which makes a weight of 1 give `end` exactly."""
    if isinstance(weight, Tensor):
        is_late = weight.abs() >= 0.5
        base, weight = where(is_late, end, start), where(is_late, weight - 1, weight)
    else:
        base, weight = (end, weight - 1) if abs(weight) >= 0.5 else (start, weight)
    return add(base, mul(sub(end * 0.5, start * 0.5), weight * 2))  # halves cannot overflow


def _add_term(join: Callable[..., Tensor], value: float, x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """A small `value` is applied first, since without it the term may overflow."""
    if isinstance(value, float) and abs(value) < 1 and result_type(a, b)._has_gradients:
        a, b = promote_to_tensors(join.__name__, a, b)
        return add(x, join(a * value, b))
    return add(x, join(a, b), alpha=value)


def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 * tensor2`"""
    operands = check_operands("addcmul", input, tensor1, tensor2)
    return rounded_once(partial(_add_term, mul, value), *operands)


def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: float = 1) -> Tensor:
    """`input + value * tensor1 / tensor2`"""
    operands = check_operands("addcdiv", input, tensor1, tensor2)
    return rounded_once(partial(_add_term, div, value), *operands)


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of each pair of integers."""
    a, b = integer_operands("gcd", input, other)
    return wrap(kernels.gcd(a._array, b._array))


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of each pair of integers."""
    a, b = integer_operands("lcm", input, other)
    return (a // gcd(a, b).clamp(min=1) * b).abs()
