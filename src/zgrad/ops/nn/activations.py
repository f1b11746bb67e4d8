"""Activations. A fused backward kernel gives way to a formula in ops under `create_graph`."""

import math
from collections.abc import Callable

from zgrad.backends import kernels
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import record, recorded_parents
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_low
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.promotion import as_floating, reject_bool, widened
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.elementwise.inplace import in_place, overwrite
from zgrad.ops.tensor.elementwise.unary import elementwise

Rule = Callable[..., Tensor]


def _fused(kernel: kernels.Elementwise, formula: Callable[..., Tensor]) -> Rule:
    def rule(grad: Tensor, saved: Tensor, *numbers: float) -> Tensor:
        if grad_mode.enabled:
            return formula(grad, saved, *numbers)
        return wrap(kernel(grad._array, saved._array, *numbers))

    return rule


def _silu_formula(grad: Tensor, x: Tensor) -> Tensor:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _gelu_formula(grad: Tensor, x: Tensor) -> Tensor:
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return grad * (0.5 + 0.5 * (x / math.sqrt(2)).erf() + x * density)


def _gelu_tanh_formula(grad: Tensor, x: Tensor) -> Tensor:
    scale, cubic = 2 * math.sqrt(2 / math.pi), 0.044715
    gate = sigmoid(scale * (x + cubic * x**3))
    return grad * (gate + x * gate * (1 - gate) * scale * (1 + 3 * cubic * x * x))


def _softplus_formula(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    return where(x > threshold, grad, grad * sigmoid(x))


_relu_rule = _fused(kernels.relu_backward, lambda grad, y: where(y <= 0, 0, grad))
_sigmoid_rule = _fused(kernels.sigmoid_backward, lambda grad, y: grad * (1 - y) * y)
_tanh_rule = _fused(kernels.tanh_backward, lambda grad, y: grad * (1 - y * y))
_silu_rule = _fused(kernels.silu_backward, _silu_formula)
_gelu_rule = _fused(kernels.gelu_backward, _gelu_formula)
_gelu_tanh_rule = _fused(kernels.gelu_tanh_backward, _gelu_tanh_formula)
_leaky_relu_rule = _fused(kernels.leaky_relu_backward, lambda g, x, k: where(x > 0, g, g * k))
_elu_rule = _fused(
    kernels.elu_backward, lambda g, x, alpha: where(x > 0, g, g * alpha * x.clamp(max=0).exp())
)
_softplus_rule = _fused(kernels.softplus_backward, _softplus_formula)

# Each activation's rule, and whether that takes the forward input or the output.
RULES = {
    "relu": (_relu_rule, "output"),
    "sigmoid": (_sigmoid_rule, "output"),
    "tanh": (_tanh_rule, "output"),
    "silu": (_silu_rule, "input"),
    "gelu": (_gelu_rule, "input"),
    "gelu_tanh": (_gelu_tanh_rule, "input"),
}

relu = elementwise(
    kernels.relu,
    "`max(input, 0)`",
    _relu_rule,
    "output",
    keeps_integers=True,
    example=("zgrad.tensor([-1.0, 2.0]).relu()", "tensor([0., 2.])"),
)
sigmoid = elementwise(
    kernels.sigmoid,
    "`1 / (1 + exp(-input))`",
    _sigmoid_rule,
    "output",
    example=("zgrad.tensor([0.0, 2.0]).sigmoid()", "tensor([0.5000, 0.8808])"),
)
tanh = elementwise(
    kernels.tanh,
    "The hyperbolic tangent",
    _tanh_rule,
    "output",
    example=("zgrad.tensor([0.0, 1.0]).tanh()", "tensor([0.0000, 0.7616])"),
)
_silu = elementwise(kernels.silu, "SiLU", _silu_rule, "input")
_gelu = elementwise(kernels.gelu, "GELU", _gelu_rule, "input")
_gelu_tanh = elementwise(kernels.gelu_tanh, "GELU through tanh", _gelu_tanh_rule, "input")

relu_ = in_place(relu)
_silu_ = in_place(_silu)


def functional_relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Compute `max(input, 0)` for each element.

    Args:
        input: A tensor of any shape.
        inplace: Whether to write the result into the input.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.relu(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([0., 0., 2.])
    """
    return relu_(input) if inplace else relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    check_floats("leaky_relu", input)
    if inplace:
        return _leaky_relu_(input, negative_slope)
    slope = float(negative_slope)
    result = kernels.leaky_relu(input._array, slope)
    return record("leaky_relu", result, _leaky_relu_rule, input, input, slope)


_leaky_relu_ = in_place(leaky_relu)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Compute `input * sigmoid(input)` for each element.

    Args:
        input: Floats of any shape.
        inplace: Whether to write the result into the input.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.silu(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([-0.2689,  0.0000,  1.7616])
    """
    check_floats("silu", input)
    return _silu_(input) if inplace else _silu(input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Multiply each element by the standard normal distribution function at that element.

    Args:
        input: Floats of any shape.
        approximate: "none" for the exact function, or "tanh" for its approximation.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.gelu(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([-0.1587,  0.0000,  1.9545])
    """
    check_floats("gelu", input)
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return _gelu(input) if approximate == "none" else _gelu_tanh(input)


_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

Formula = Callable[[Tensor], Tensor]


def _stored(op: str, input: Tensor, formula: Formula, inplace: bool) -> Tensor:
    if not inplace:
        return formula(input)
    # Backward needs the values that are about to be overwritten.
    kept = input.clone() if recorded_parents((input,)) else input
    return overwrite(op, input, formula(kept))


def _activation(op: str, input: Tensor, formula: Formula, inplace: bool = False) -> Tensor:
    """Half precision is rounded once, however many steps the formula has."""
    check_floats(op, input)
    return _stored(op, input, lambda x: formula(widened(x)).to(x.dtype), inplace)


def gate_input(x: Tensor) -> Tensor:
    """Where a gate has saturated, it passes back 0, even if its own gradient has overflowed."""
    return x.clamp(-1000, 1000)


def _elu(x: Tensor, alpha: float) -> Tensor:
    return record("elu", kernels.elu(x._array, alpha), _elu_rule, x, x, alpha)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return _activation("elu", input, lambda x: _elu(x, float(alpha)), inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`1.0507 * elu(input, 1.6733)`, which keeps a standard normal's mean and variance."""
    return _activation("selu", input, lambda x: _elu(x, _SELU_ALPHA) * _SELU_SCALE, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if not alpha:
        raise RuntimeError("celu: alpha cannot be 0")

    def formula(x: Tensor) -> Tensor:
        return x.relu() + alpha * (x.clamp(max=0) / alpha).expm1()

    return _activation("celu", input, formula, inplace)


def _softplus(x: Tensor, threshold: float = math.inf) -> Tensor:
    result = kernels.softplus(x._array, threshold)
    return record("softplus", result, _softplus_rule, x, x, threshold)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`; or `input`, where `beta * input` passes `threshold`."""

    def formula(x: Tensor) -> Tensor:
        limit = float(threshold)
        if beta == 1:
            return _softplus(x, limit)
        return where((scaled := x * beta) > limit, x, _softplus(scaled, limit) / beta)

    return _activation("softplus", input, formula)


def logsigmoid(input: Tensor) -> Tensor:
    """The logarithm of `sigmoid`, accurate also where that underflows."""
    return _activation("logsigmoid", input, lambda x: -_softplus(-x))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`"""
    return _activation("mish", input, lambda x: x * tanh(_softplus(gate_input(x))), inplace)


def quick_gelu(input: Tensor) -> Tensor:
    """Compute `input * sigmoid(1.702 * input)`, the approximation of GELU that CLIP uses.

    Args:
        input: Floats of any shape.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.quick_gelu(zgrad.tensor([-1.0, 0.0, 1.0]))
        tensor([-0.1542,  0.0000,  0.8458])
    """
    return _activation("quick_gelu", input, lambda x: x * sigmoid(1.702 * gate_input(x)))


def _limited(x: Tensor, low: float, high: float) -> Tensor:
    """`clamp`, but an element that equals a bound gets no gradient."""
    result = x.detach().clamp(low, high).to(x.dtype)
    return record("hardtanh", result._array, _limited_backward, x, x, low, high)


def _limited_backward(grad: Tensor, x: Tensor, low: float, high: float) -> Tensor:
    where_positive, x = RULES["relu"][0], x.detach()
    return where_positive(where_positive(grad, x - low), high - x)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Limit each element to [min_val, max_val]."""
    array_of("hardtanh", input)
    reject_bool("hardtanh", input)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is greater than max_val {max_val}")
    return _stored("hardtanh", input, lambda x: _limited(x, min_val, max_val), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Limit each element to [0, 6]."""
    array_of("relu6", input)
    reject_bool("relu6", input)
    return _stored("relu6", input, lambda x: _limited(x, 0, 6), inplace)


def _ramp(x: Tensor) -> Tensor:
    return (_limited(x, -3, 3) + 3) / 6


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`input / 6 + 1 / 2`, limited to [0, 1]."""
    return _activation("hardsigmoid", input, _ramp, inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`"""
    return _activation("hardswish", input, lambda x: x * _ramp(x), inplace)


def softsign(input: Tensor) -> Tensor:
    """`input / (1 + |input|)`"""
    return _activation("softsign", as_floating("softsign", input), _softsign)


def _softsign(x: Tensor) -> Tensor:
    result = x.detach() / (1 + x.detach().abs())
    return record("softsign", result._array, _softsign_backward, x, x)


def _softsign_backward(grad: Tensor, x: Tensor) -> Tensor:
    """The quotient rule would cancel."""
    divisor = 1 + x.abs()
    return grad / divisor / divisor


def softcap(input: Tensor, cap: float) -> Tensor:
    """Limit values smoothly, as `cap * tanh(input / cap)`.

    Small values stay almost as they are, and no result is further than `cap` from zero.

    Args:
        input: Floats of any shape.
        cap: The limit, which must be positive and finite.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> F.softcap(zgrad.tensor([0.1, 100.0, -100.0]), 5.0)
        tensor([ 0.1000,  5.0000, -5.0000])
    """
    if not 0 < cap < math.inf:
        raise ValueError(f"softcap: cap must be positive and finite, got {cap}")
    return _activation("softcap", input, lambda x: tanh(x / cap) * cap)


@autocast_low
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` of (batch, channels, ...), with one learned slope or one for each channel."""
    check_floats("prelu", weight)
    check_floats("prelu", input, weight)
    channels = input.size(1) if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu: {describe(input)} needs a vector of 1 or {channels} slopes,"
            f" got {describe(weight)}"
        )
    slopes = weight.reshape(() if weight.numel() == 1 else (channels, *[1] * (input.ndim - 2)))
    return where(input > 0, input, input * slopes)
