"""Convolution, a tap at a time.

`x` is (batch, inputs, ...), `weight` is (outputs, inputs / groups, taps...), and `y` and its
gradient are (batch, outputs, ...). The window gives the lengths of all three.
"""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel
from zgrad.backends.storage import Array
from zgrad.backends.windows import Window, lengths, reaches


def _convolution_flops(images: Array, weight: Array, _bias: Any, window: Window, *_: Any) -> int:
    """2 * batch * positions * weights"""
    return 2 * len(images) * math.prod(lengths(window, "output")) * weight.size


def _convolution_backward_flops(
    grad: Array, x: Array | None, weight: Array | None, window: Window, groups: int
) -> int:
    """2 * batch * positions * weights * gradients"""
    inputs = 0 if x is None else x.shape[1] // groups
    inputs += 0 if weight is None else weight.shape[1]
    return 2 * grad.size * inputs * math.prod(lengths(window, "taps"))


def _grouped(array: Array, axis: int, groups: int) -> Array:
    shape = array.shape
    return array.reshape(*shape[:axis], groups, shape[axis] // groups, *shape[axis + 1 :])


def _biased(images: Array, bias: Array | None) -> Array:
    return images if bias is None else images + bias.reshape(-1, *[1] * (images.ndim - 2))


def _products(matrices: Array, images: Array) -> Array:
    """(groups, m, k) @ (batch, groups, k, ...), at every position."""
    flat = images.reshape(*images.shape[:3], int(np.prod(images.shape[3:])))
    result: Array = matrices @ flat
    return result.reshape(*result.shape[:3], *images.shape[3:])


@kernel("convolution", 3, _convolution_flops)
def convolution(
    x: Array, weight: Array, bias: Array | None, window: Window, groups: int, relu: bool
) -> Array:
    y = np.zeros((len(x), len(weight), *lengths(window, "output")), x.dtype)
    sums, x, weight = _grouped(y, 1, groups), _grouped(x, 1, groups), _grouped(weight, 0, groups)
    for tap, outputs, inputs in reaches(window):
        sums[outputs] += _products(weight[tap], x[inputs])
    return np.maximum(_biased(y, bias), 0) if relu else _biased(y, bias)


@kernel("convolution", 3, _convolution_flops)
def convolution_transposed(
    y: Array, weight: Array, bias: Array | None, window: Window, groups: int
) -> Array:
    """The transpose of `convolution`, from an array like `y` to one like `x`."""
    x = np.zeros((len(y), weight.shape[1] * groups, *lengths(window, "input")), y.dtype)
    sums, y, weight = _grouped(x, 1, groups), _grouped(y, 1, groups), _grouped(weight, 0, groups)
    for tap, outputs, inputs in reaches(window):
        sums[inputs] += _products(weight[tap].swapaxes(1, 2), y[outputs])
    return _biased(x, bias)


def _weight_gradient(grad: Array, x: Array, window: Window, groups: int) -> Array:
    result = np.zeros((grad.shape[1], x.shape[1] // groups, *lengths(window, "taps")), x.dtype)
    sums, grad, x = _grouped(result, 0, groups), _grouped(grad, 1, groups), _grouped(x, 1, groups)
    axes = "xyz"[: len(window)]
    for tap, outputs, inputs in reaches(window):
        sums[tap] = np.einsum(f"ngo{axes},ngi{axes}->goi", grad[outputs], x[inputs])
    return result


@kernel("convolution", 3, _convolution_backward_flops)
def convolution_backward(
    grad: Array, x: Array | None, weight: Array | None, window: Window, groups: int
) -> tuple[Array | None, Array | None]:
    """The gradients of x and the weight. Each needs the other operand, and is None without it."""
    transposed = convolution_transposed.reference
    grad_x = None if weight is None else transposed(grad, weight, None, window, groups)
    return grad_x, None if x is None else _weight_gradient(grad, x, window, groups)
