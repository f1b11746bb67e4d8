"""Further elementwise functions of two operands, which broadcast."""

from collections.abc import Callable

from zgrad.autograd.ops.arithmetic import _division_operands, clamp, div
from zgrad.autograd.ops.checks import array_of, check_same_dtype, common_shape
from zgrad.autograd.ops.comparison import where
from zgrad.autograd.ops.creation import zeros_like
from zgrad.autograd.ops.promotion import (
    Operand,
    check_operands,
    promote,
    promote_to_tensors,
    result_type,
    rounded_once,
    widened,
)
from zgrad.autograd.ops.transcendental import signbit
from zgrad.autograd.tape import Grads, Wanted, record_joint
from zgrad.autograd.tensor import Tensor, describe, wrap
from zgrad.backends import kernels

Pairwise = Callable[[Operand, Operand], Tensor]
Rule = Callable[..., Tensor]  # from (grad, input, other) to one gradient


def _recorded(kernel: kernels.Elementwise, a: Tensor, b: Tensor, *rules: Rule) -> Tensor:
    return record_joint(kernel.name, kernel(a._array, b._array), _backward, (a, b), a, b, rules)


def _backward(grad: Tensor, wanted: Wanted, a: Tensor, b: Tensor, rules: list[Rule]) -> Grads:
    a, b = widened(a), widened(b)
    return [rule(grad, a, b) if want else None for rule, want in zip(rules, wanted, strict=True)]


def _of_floats(kernel: kernels.Elementwise, summary: str, *rules: Rule) -> Pairwise:
    op = kernel.name

    def in_full(a: Operand, b: Operand) -> Tensor:
        return _recorded(kernel, *promote_to_tensors(op, *promote(op, a, b, to_float=True)), *rules)

    def function(input: Operand, other: Operand) -> Tensor:
        return rounded_once(in_full, *check_operands(op, input, other))

    function.__name__, function.__doc__ = op, f"{summary}, for each pair."
    return function


def _over_squared_radius(value: Tensor, a: Tensor, b: Tensor) -> Tensor:
    radius = hypot(a, where((a == 0) & (b == 0), 1, b))
    return value / radius / radius


atan2 = _of_floats(
    kernels.atan2,
    "The angle of the point (`other`, `input`)",
    lambda grad, a, b: grad * _over_squared_radius(b, a, b),
    lambda grad, a, b: -grad * _over_squared_radius(a, a, b),
)
hypot: Pairwise = _of_floats(
    kernels.hypot,
    "`sqrt(input**2 + other**2)` without overflow",
    lambda grad, a, b: grad * (a / hypot(a, b)),
    lambda grad, a, b: grad * (b / hypot(a, b)),
)
copysign = _of_floats(
    kernels.copysign,
    "The size of `input` with the sign of `other`",
    lambda grad, a, b: where(signbit(b), -grad, grad) * a.sign(),
    lambda grad, _a, _b: zeros_like(grad),
)
logaddexp = _of_floats(
    kernels.logaddexp,
    "`log(exp(input) + exp(other))` without overflow",
    lambda grad, a, b: grad * (a - b).sigmoid(),
    lambda grad, a, b: grad * (b - a).sigmoid(),
)
xlogy: Pairwise = _of_floats(
    kernels.xlogy,
    "`input * log(other)`, which is 0 where `input` is",
    lambda grad, a, b: xlogy(grad, where((a == 0) & (b <= 0), 1, b)),
    lambda grad, a, b: grad * (a / b),
)


def fmod(input: Tensor, other: Operand) -> Tensor:
    """The remainder of a division that rounds towards zero. It has the sign of `input`."""
    return _recorded(
        kernels.fmod,
        *_division_operands("fmod", input, other),
        lambda grad, _a, _b: grad,
        lambda grad, a, b: -grad * div(a, b, rounding_mode="trunc"),
    ).to(result_type(input, other))


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, ignoring NaN. A tie goes to `input`."""
    a, b = promote_to_tensors("fmax", input, other)
    return where((a >= b) | b.isnan(), a, b)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, ignoring NaN. A tie goes to `input`."""
    a, b = promote_to_tensors("fmin", input, other)
    return where((a <= b) | b.isnan(), a, b)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp(input, min=min)`"""
    check_operands("clamp_min", input, min)
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp(input, max=max)`"""
    check_operands("clamp_max", input, max)
    return clamp(input, max=max)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """The step function: 1 above zero, `values` at zero, and otherwise 0."""
    check_same_dtype("heaviside", input, values)
    common_shape("heaviside", input._array.shape, values._array.shape)
    return where(input == 0, values, input > 0)


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one is not zero."""
    common_shape("logical_xor", *(array_of("logical_xor", x).shape for x in (input, other)))
    return input.bool() ^ other.bool()


def integer_operands(op: str, input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    a, b = promote_to_tensors(op, input, other)
    if a._array.dtype.kind not in "ui":
        raise RuntimeError(f"{op}: expected integers, got {describe(a)} and {describe(b)}")
    return a, b


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """The greatest common divisor of each pair of integers."""
    a, b = integer_operands("gcd", input, other)
    return wrap(kernels.gcd(a._array, b._array))


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """The least common multiple of each pair of integers."""
    a, b = integer_operands("lcm", input, other)
    return (a // gcd(a, b).clamp(min=1) * b).abs()
