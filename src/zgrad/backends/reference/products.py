"""Matrix products.

Beside a bfloat16 factor, a backend may round a float32 one to bfloat16. The native kernels do.
"""

import numpy as np

from zgrad.backends.reference import activations
from zgrad.backends.storage import Array


def matmul(a: Array, b: Array) -> Array:
    """(..., m, k) @ (..., k, n), with broadcast batches."""
    return np.asarray(a @ b, order="C")


def add_matmul_(target: Array, a: Array, b: Array) -> None:
    """(m, n) += (m, k) @ (k, n)"""
    target += a @ b


def grad_matmul(
    grad: Array, a: Array, b: Array, want_a: bool, want_b: bool
) -> tuple[Array | None, Array | None]:
    """The gradients of `a @ b`, not yet summed over broadcast batches."""
    return (
        grad @ b.swapaxes(-1, -2) if want_a else None,
        a.swapaxes(-1, -2) @ grad if want_b else None,
    )


def linear(x: Array, weight: Array, bias: Array | None) -> Array:
    """(rows, inputs) by (outputs, inputs), plus (outputs) or (rows, outputs)."""
    product = matmul(x, weight.T)
    return product if bias is None else np.asarray(product + bias)


def linear_activation(
    x: Array, weight: Array, bias: Array | None, activation: str
) -> tuple[Array, Array]:
    """The activated result and, for backward, the result before its activation."""
    product = linear(x, weight, bias)
    return activations.BY_NAME[activation](product), product
