"""Activations and their gradients, which take the forward input `x` or the forward result `y`."""

import math
from typing import Any

import numpy as np

from zgrad.backends.storage import Array

_erfc = np.vectorize(math.erfc, otypes=[np.float64])
_GELU_SCALE, _GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


def relu(x: Array) -> Any:
    return np.maximum(x, np.zeros((), x.dtype))


def relu_backward(grad: Array, y: Array) -> Any:
    return np.where(y <= 0, 0.0, grad)


def leaky_relu(x: Array, slope: float) -> Any:
    return np.where(x > 0, x, x * slope)


def leaky_relu_backward(grad: Array, x: Array, slope: float) -> Any:
    return np.where(x > 0, grad, grad * slope)


def elu(x: Array, alpha: float) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def elu_backward(grad: Array, x: Array, alpha: float) -> Any:
    return np.where(x > 0, grad, grad * alpha * np.exp(x))


def softplus(x: Array, threshold: float) -> Any:
    return np.where(x > threshold, x, np.logaddexp(x, 0))


def softplus_backward(grad: Array, x: Array, threshold: float) -> Any:
    return np.where(x > threshold, grad, grad * sigmoid(x))


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def sigmoid_backward(grad: Array, y: Array) -> Any:
    return grad * (1 - y) * y


def tanh(x: Array) -> Any:
    return np.tanh(x)


def tanh_backward(grad: Array, y: Array) -> Any:
    return grad * (1 - y * y)


def silu(x: Array) -> Any:
    return x * sigmoid(x)


def silu_backward(grad: Array, x: Array) -> Any:
    gate = sigmoid(x)
    return grad * gate * (1 + x * (1 - gate))


def _normal_cdf(x: Array) -> Any:
    return _erfc(-x / math.sqrt(2)) / 2


def gelu(x: Array) -> Any:
    return x * _normal_cdf(x)


def gelu_backward(grad: Array, x: Array) -> Any:
    return grad * (_normal_cdf(x) + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def _gelu_tanh_gate(x: Array) -> Any:
    return (1 + np.tanh(_GELU_SCALE * (x + _GELU_CUBIC * x**3))) / 2


def gelu_tanh(x: Array) -> Any:
    return x * _gelu_tanh_gate(x)


def gelu_tanh_backward(grad: Array, x: Array) -> Any:
    gate = _gelu_tanh_gate(x)
    square = np.minimum(x * x, 1e4)  # by then its factor is zero
    return grad * (gate + x * gate * (1 - gate) * 2 * _GELU_SCALE * (1 + 3 * _GELU_CUBIC * square))


def swiglu(gate: Array, up: Array) -> Any:
    return silu(gate) * up


def swiglu_backward(grad: Array, gate: Array, up: Array) -> tuple[Array, Array]:
    return silu_backward(grad * up, gate), grad * silu(gate)


BY_NAME = {f.__name__: f for f in (relu, sigmoid, tanh, silu, gelu, gelu_tanh)}
