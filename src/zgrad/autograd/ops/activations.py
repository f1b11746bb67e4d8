"""Activations. Each has a fused backward kernel, and a formula in ops for `create_graph`."""

import math
from collections.abc import Callable

from zgrad.autograd.engine import differentiate
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.checks import check_choice, check_floats, common_shape
from zgrad.autograd.ops.comparison import where
from zgrad.autograd.ops.inplace import in_place
from zgrad.autograd.ops.unary import elementwise
from zgrad.autograd.tape import Grads, Wanted, record, record_joint, wrap_all
from zgrad.autograd.tensor import Tensor, wrap
from zgrad.backends import kernels

Rule = Callable[[Tensor, Tensor], Tensor]


def _fused(kernel: kernels.Elementwise, formula: Rule) -> Rule:
    def rule(grad: Tensor, saved: Tensor) -> Tensor:
        return (
            formula(grad, saved) if grad_mode.enabled else wrap(kernel(grad._array, saved._array))
        )

    return rule


def _relu_formula(grad: Tensor, y: Tensor) -> Tensor:
    return where(y <= 0, 0, grad)


def _sigmoid_formula(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y) * y


def _tanh_formula(grad: Tensor, y: Tensor) -> Tensor:
    return grad * (1 - y * y)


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


_relu_rule = _fused(kernels.relu_backward, _relu_formula)
_sigmoid_rule = _fused(kernels.sigmoid_backward, _sigmoid_formula)
_tanh_rule = _fused(kernels.tanh_backward, _tanh_formula)
_silu_rule = _fused(kernels.silu_backward, _silu_formula)
_gelu_rule = _fused(kernels.gelu_backward, _gelu_formula)
_gelu_tanh_rule = _fused(kernels.gelu_tanh_backward, _gelu_tanh_formula)

# Each activation's rule, and whether that takes the forward input or the output.
RULES = {
    "relu": (_relu_rule, "output"),
    "sigmoid": (_sigmoid_rule, "output"),
    "tanh": (_tanh_rule, "output"),
    "silu": (_silu_rule, "input"),
    "gelu": (_gelu_rule, "input"),
    "gelu_tanh": (_gelu_tanh_rule, "input"),
}

relu = elementwise(kernels.relu, "`max(input, 0)`", _relu_rule, "output", keeps_integers=True)
sigmoid = elementwise(kernels.sigmoid, "`1 / (1 + exp(-input))`", _sigmoid_rule, "output")
tanh = elementwise(kernels.tanh, "The hyperbolic tangent", _tanh_rule, "output")
_silu = elementwise(kernels.silu, "SiLU", _silu_rule, "input")
_gelu = elementwise(kernels.gelu, "GELU", _gelu_rule, "input")
_gelu_tanh = elementwise(kernels.gelu_tanh, "GELU through tanh", _gelu_tanh_rule, "input")

relu_ = in_place(relu)
_silu_ = in_place(_silu)


def functional_relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`"""
    return relu_(input) if inplace else relu(input)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    check_floats("leaky_relu", input)
    if inplace:
        return _leaky_relu_(input, negative_slope)
    slope = float(negative_slope)
    result = kernels.leaky_relu(input._array, slope)
    return record("leaky_relu", result, _leaky_relu_backward, input, input, slope)


def _leaky_relu_backward(grad: Tensor, x: Tensor, slope: float) -> Tensor:
    if grad_mode.enabled:
        return where(x > 0, grad, grad * slope)
    return wrap(kernels.leaky_relu_backward(grad._array, x._array, slope))


_leaky_relu_ = in_place(leaky_relu)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`"""
    check_floats("silu", input)
    return _silu_(input) if inplace else _silu(input)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function: exact, or approximated with "tanh"."""
    check_floats("gelu", input)
    check_choice("gelu", "approximate", approximate, ("none", "tanh"))
    return _gelu(input) if approximate == "none" else _gelu_tanh(input)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`silu(gate) * up`, in one pass each way."""
    check_floats("swiglu", gate, up)
    common_shape("swiglu", gate._array.shape, up._array.shape)
    result = kernels.swiglu(gate._array, up._array)
    return record_joint("swiglu", result, _swiglu_backward, (gate, up), gate, up)


def _swiglu_backward(grad: Tensor, wanted: Wanted, gate: Tensor, up: Tensor) -> Grads:
    if grad_mode.enabled:
        return differentiate(lambda gate, up: silu(gate) * up, grad, wanted, (gate, up))
    return wrap_all(kernels.swiglu_backward(grad._array, gate._array, up._array))
