"""Elementwise functions of two operands, which broadcast."""

from collections.abc import Callable

from zgrad.backends import kernels
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor
from zgrad.ops import promotion
from zgrad.ops.checks import check_same_dtype
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.elementwise.arithmetic import div, division_operands
from zgrad.ops.tensor.elementwise.comparison import signbit, where

Pairwise = Callable[[promotion.Operand, promotion.Operand], Tensor]
Rule = Callable[..., Tensor]  # from (grad, input, other) to one gradient


def _recorded(kernel: kernels.Elementwise, a: Tensor, b: Tensor, *rules: Rule) -> Tensor:
    return record_joint(kernel.name, kernel(a._array, b._array), _backward, (a, b), a, b, rules)


def _backward(grad: Tensor, wanted: Wanted, a: Tensor, b: Tensor, rules: list[Rule]) -> Grads:
    a, b = promotion.widened(a), promotion.widened(b)
    return [rule(grad, a, b) if want else None for rule, want in zip(rules, wanted, strict=True)]


def _of_floats(kernel: kernels.Elementwise, summary: str, *rules: Rule) -> Pairwise:
    op = kernel.name

    def in_full(a: promotion.Operand, b: promotion.Operand) -> Tensor:
        a, b = promotion.promote(op, a, b, to_float=True)
        return _recorded(kernel, *promotion.promote_to_tensors(op, a, b), *rules)

    def function(input: promotion.Operand, other: promotion.Operand) -> Tensor:
        return promotion.rounded_once(in_full, *promotion.check_operands(op, input, other))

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


def fmod(input: Tensor, other: promotion.Operand) -> Tensor:
    """The remainder of a division that rounds towards zero. It has the sign of `input`."""
    return _recorded(
        kernels.fmod,
        *division_operands("fmod", input, other),
        lambda grad, _a, _b: grad,
        lambda grad, a, b: -grad * div(a, b, rounding_mode="trunc"),
    ).to(promotion.result_type(input, other))


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """The step function: 1 above zero, `values` at zero, and otherwise 0."""
    check_same_dtype("heaviside", input, values)
    common_shape("heaviside", input._array.shape, values._array.shape)
    return where(input == 0, values, input > 0)
