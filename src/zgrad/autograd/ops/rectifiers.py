"""ReLU's relatives, and the activations that saturate."""

import math
from collections.abc import Callable

from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.activations import RULES, sigmoid, tanh
from zgrad.autograd.ops.checks import array_of, check_floats
from zgrad.autograd.ops.comparison import where
from zgrad.autograd.ops.inplace import overwrite
from zgrad.autograd.ops.precision import autocast_low
from zgrad.autograd.ops.promotion import as_floating, reject_bool, widened
from zgrad.autograd.tape import record, recorded_parents
from zgrad.autograd.tensor import Tensor, describe, wrap
from zgrad.backends import block_kernels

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


def _elu(x: Tensor, alpha: float) -> Tensor:
    return record("elu", block_kernels.elu(x._array, alpha), _elu_backward, x, x, alpha)


def _elu_backward(grad: Tensor, x: Tensor, alpha: float) -> Tensor:
    if grad_mode.enabled:
        return where(x > 0, grad, grad * alpha * x.clamp(max=0).exp())
    return wrap(block_kernels.elu_backward(grad._array, x._array, alpha))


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
    result = block_kernels.softplus(x._array, threshold)
    return record("softplus", result, _softplus_backward, x, x, threshold)


def _softplus_backward(grad: Tensor, x: Tensor, threshold: float) -> Tensor:
    if grad_mode.enabled:
        return where(x > threshold, grad, grad * sigmoid(x))
    return wrap(block_kernels.softplus_backward(grad._array, x._array, threshold))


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
    return _activation("mish", input, lambda x: x * tanh(_softplus(x)), inplace)


def quick_gelu(input: Tensor) -> Tensor:
    """`input * sigmoid(1.702 * input)`, the approximation of GELU that CLIP uses."""
    return _activation("quick_gelu", input, lambda x: x * sigmoid(1.702 * x))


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
    """`cap * tanh(input / cap)`: close to `input` while that is small, and never beyond `cap`."""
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
