"""What a kernel is declared with.

A FLOP formula takes its kernel's arguments, and counts a transcendental as one. Its docstring is
what `zgrad ops list` prints.
"""

import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from zgrad.backends.dispatch import Kernel
from zgrad.backends.storage import Array

P = ParamSpec("P")
R = TypeVar("R")
Elementwise = Kernel[..., Array]


def kernel(
    category: str, arity: int, flops: Callable[..., int], **traits: Any
) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Declare a kernel, with the decorated function as its reference. `Kernel` lists the traits."""
    return lambda reference: Kernel(reference, category, arity, flops, **traits)


def elementwise(
    arity: int, flops: int = 1, **traits: Any
) -> Callable[[Callable[..., Any]], Elementwise]:
    """Declare a kernel whose operands broadcast. Any but one may be a Python number."""
    return kernel("elementwise", arity, per_result(flops), **traits)


def no_flops(*_: Any) -> int:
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
        return count * math.prod(np.broadcast_shapes(*map(np.shape, args)))

    formula.__doc__ = f"{count} * elements"
    return formula
