"""FLOP formulas. Each takes its kernel's arguments, and counts a transcendental as one.

A formula's docstring is what `zgrad ops list` prints for it.
"""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from zgrad.backends.storage import Array


def none(*_: Any) -> int:
    """0"""
    return 0


def per_element(count: int) -> Callable[..., int]:
    """`count` for each element of the largest operand."""

    def formula(*args: Any) -> int:
        return count * max(a.size for a in args if isinstance(a, np.ndarray))

    formula.__doc__ = f"{count} * elements"
    return formula


def per_result(count: int) -> Callable[..., int]:
    """`count` for each element of the shape that the operands broadcast to."""

    def formula(*args: Any) -> int:
        return count * prod(np.broadcast_shapes(*map(np.shape, args)))

    formula.__doc__ = f"{count} * elements"
    return formula


def matmul(a: Array, b: Array) -> int:
    """2 * batch * m * k * n"""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return 2 * prod((*batch, *a.shape[-2:], b.shape[-1]))


def grad_matmul(_grad: Array, a: Array, b: Array, want_a: bool, want_b: bool) -> int:
    """2 * batch * m * k * n * gradients"""
    return matmul(a, b) * (want_a + want_b)


def add_matmul(_target: Array, a: Array, b: Array) -> int:
    """2 * m * k * n"""
    return matmul(a, b)


def linear(x: Array, weight: Array, *_: Any) -> int:
    """2 * rows * inputs * outputs"""
    return 2 * x.size * len(weight)


def grad_norm(*grads: Array) -> int:
    """2 * elements"""
    return 2 * sum(grad.size for grad in grads)


def _attended_pairs(query: Array, key: Array, causal: bool) -> int:
    queries, keys = int(query.shape[2]), int(key.shape[2])
    rising = min(queries, keys) if causal else 0  # queries that see only some of the keys
    return int(prod(query.shape[:2])) * (rising * (rising + 1) // 2 + (queries - rising) * keys)


def attention(query: Array, key: Array, value: Array, _mask: Any, causal: bool, *_: Any) -> int:
    """2 * attended pairs * (key width + value width)"""
    return 2 * _attended_pairs(query, key, causal) * int(query.shape[3] + value.shape[3])


def attention_backward(_grad: Array, query: Array, key: Array, value: Array, *rest: Any) -> int:
    """2 * attended pairs * (3 * key width + 2 * value width)"""
    _mask, _out, _stats, causal, *_ = rest
    return 2 * _attended_pairs(query, key, causal) * int(3 * query.shape[3] + 2 * value.shape[3])
