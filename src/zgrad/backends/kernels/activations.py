"""Activations and their gradients, which take the forward input `x` or the forward result `y`."""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import elementwise, kernel, per_result
from zgrad.backends.storage import Array

_erfc = np.vectorize(math.erfc, otypes=[np.float64])
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@elementwise(1)
def relu(x: Array) -> Any:
    return np.maximum(x, np.zeros((), x.dtype))


@elementwise(2)
def relu_backward(grad: Array, y: Array) -> Any:
    return np.where(y <= 0, 0.0, grad)


@elementwise(2)
def leaky_relu(x: Array, slope: float) -> Any:
    return np.where(x > 0, x, x * slope)


@elementwise(3)
def leaky_relu_backward(grad: Array, x: Array, slope: float) -> Any:
    return np.where(x > 0, grad, grad * slope)


@elementwise(2, flops=2)
def elu(x: Array, alpha: float) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


@elementwise(3, flops=3)
def elu_backward(grad: Array, x: Array, alpha: float) -> Any:
    return np.where(x > 0, grad, grad * alpha * np.exp(x))


@elementwise(2, flops=3)
def softplus(x: Array, threshold: float) -> Any:
    return np.where(x > threshold, x, np.logaddexp(x, 0))


@elementwise(3, flops=4)
def softplus_backward(grad: Array, x: Array, threshold: float) -> Any:
    return np.where(x > threshold, grad, grad * sigmoid.reference(x))


@elementwise(1, flops=3, takes_complex=True)
def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


@elementwise(2, flops=3, takes_complex=True)
def sigmoid_backward(grad: Array, y: Array) -> Any:
    return grad * (1 - y) * y


@elementwise(1, takes_complex=True)
def tanh(x: Array) -> Any:
    return np.tanh(x)


@elementwise(2, flops=3, takes_complex=True)
def tanh_backward(grad: Array, y: Array) -> Any:
    return grad * (1 - y * y)


@elementwise(1, flops=4)
def silu(x: Array) -> Any:
    return x * sigmoid.reference(x)


@elementwise(2, flops=8)
def silu_backward(grad: Array, x: Array) -> Any:
    gate = sigmoid.reference(x)
    return grad * gate * (1 + x * (1 - gate))


def _normal_cdf(x: Array) -> Any:
    return _erfc(-x / math.sqrt(2)) / 2


@elementwise(1, flops=5)
def gelu(x: Array) -> Any:
    return x * _normal_cdf(x)


@elementwise(2, flops=11)
def gelu_backward(grad: Array, x: Array) -> Any:
    return grad * (_normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _gelu_tanh_gate(x: Array) -> Any:
    return (1 + np.tanh(_GELU_SCALE * (x + _GELU_CUBIC * x**3))) / 2


@elementwise(1, flops=8)
def gelu_tanh(x: Array) -> Any:
    return x * _gelu_tanh_gate(x)


@elementwise(2, flops=16)
def gelu_tanh_backward(grad: Array, x: Array) -> Any:
    gate = _gelu_tanh_gate(x)
    square = np.minimum(x * x, 1e4)  # by then its factor is zero
    return grad * (gate + x * gate * (1 - gate) * 2 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * square))


@elementwise(2, flops=5)
def swiglu(gate: Array, up: Array) -> Any:
    return silu.reference(gate) * up


@kernel("elementwise", 3, per_result(11))
def swiglu_backward(grad: Array, gate: Array, up: Array) -> tuple[Array, Array]:
    return silu_backward.reference(grad * up, gate), grad * silu.reference(gate)


BY_NAME = {k.name: k.reference for k in (relu, sigmoid, tanh, silu, gelu, gelu_tanh)}
