"""Matrix products.

Beside a bfloat16 factor, a backend may round a float32 one to bfloat16. The native kernels do.
"""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels import activations
from zgrad.backends.kernels.declaration import kernel
from zgrad.backends.storage import Array


def _matmul_flops(a: Array, b: Array) -> int:
    """2 * batch * m * k * n"""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return 2 * math.prod((*batch, *a.shape[-2:], b.shape[-1]))


def _grad_matmul_flops(_grad: Array, a: Array, b: Array, want_a: bool, want_b: bool) -> int:
    """2 * batch * m * k * n * gradients"""
    return _matmul_flops(a, b) * (want_a + want_b)


def _add_matmul_flops(_target: Array, a: Array, b: Array) -> int:
    """2 * m * k * n"""
    return _matmul_flops(a, b)


def _linear_flops(x: Array, weight: Array, *_: Any) -> int:
    """2 * rows * inputs * outputs"""
    return 2 * x.size * len(weight)


@kernel("matmul", 2, _matmul_flops, takes_complex=True)
def matmul(a: Array, b: Array) -> Array:
    """(..., m, k) @ (..., k, n), with broadcast batches."""
    return np.asarray(a @ b, order="C")


@kernel("matmul", 3, _add_matmul_flops, writes=1)
def add_matmul_(target: Array, a: Array, b: Array) -> None:
    """(m, n) += (m, k) @ (k, n)"""
    target += a @ b


@kernel("matmul", 3, _grad_matmul_flops, takes_complex=True)
def grad_matmul(
    grad: Array, a: Array, b: Array, want_a: bool, want_b: bool
) -> tuple[Array | None, Array | None]:
    """The gradients of `a @ b`, not yet summed over broadcast batches."""
    grad_a = grad @ b.swapaxes(-1, -2) if want_a else None
    return grad_a, a.swapaxes(-1, -2) @ grad if want_b else None


@kernel("matmul", 3, _linear_flops, takes_complex=True)
def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """(rows, inputs) by (outputs, inputs), plus (outputs) or (rows, outputs)."""
    product = matmul.reference(x, weight.T)
    return product if bias is None else np.asarray(product + bias)


@kernel("matmul", 3, _linear_flops)
def linear_activation(
    x: Array, weight: Array, bias: Array | None, activation: str
) -> tuple[Array, Array]:
    """The activated result and, for backward, the result before its activation."""
    product = linear.reference(x, weight, bias)
    return activations.BY_NAME[activation](product), product
