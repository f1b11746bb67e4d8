"""Special functions that NumPy lacks. All compute in float64."""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.arithmetic import erf, erfc
from zgrad.backends.kernels.declaration import elementwise
from zgrad.backends.storage import Array

_EVEN_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


@elementwise(1)
def erfinv(x: Array) -> Array:
    """Winitzki's estimate, refined by Halley's method."""
    size = np.abs(x.astype(np.float64))
    log = np.log1p(-size * size)
    middle = 2 / (math.pi * 0.147) + log / 2
    y = np.sqrt(np.maximum(np.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(3):
        # Near 1, only the complement has any digits left.
        error = np.where(size < 0.5, erf.reference(y) - size, (1 - size) - erfc.reference(y))
        step = error * np.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return np.asarray(np.copysign(np.where(size == 1, np.inf, y), x))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or too large
        return math.inf


@elementwise(1)
def lgamma(x: Array) -> Array:
    return np.asarray(np.vectorize(_lgamma, otypes=[np.float64])(x))


def _positive_polygamma(x: Any, n: int) -> Any:
    """Step up by the recurrence, to where the asymptotic series is accurate."""
    steps, gamma = 12 + n, math.gamma
    far = x + steps
    total = (gamma(n) * far**-n if n else -np.log(far)) + gamma(n + 1) / 2 * far ** -(n + 1)
    for k, bernoulli in enumerate(_EVEN_BERNOULLI, 1):
        total += bernoulli * gamma(2 * k + n) / gamma(2 * k + 1) * far ** -(2 * k + n)
    for step in reversed(range(1, steps)):
        total += gamma(n + 1) * (x + step) ** -(n + 1)
    return (-1) ** (n + 1) * (total + gamma(n + 1) * x ** -(n + 1))


@elementwise(1)
def polygamma(x: Array, n: int) -> Array:
    """The derivative of order n + 1 of `lgamma`. Negative arguments are reflected."""
    x = x.astype(np.float64)
    direct = _positive_polygamma(np.where(x < 0, 1 - x, x), n)
    polynomial = np.array([math.pi, 0])  # each derivative of pi * cot(pi * x) is one in that cot
    for _ in range(n):
        polynomial = np.polymul(np.polyder(polynomial), [-math.pi, 0, -math.pi])
    fraction = x - np.rint(x)
    reflected = (-1) ** n * direct - np.polyval(polynomial, 1 / np.tan(math.pi * fraction))
    at_pole = np.nan if n == 0 else (-1) ** (n + 1) * np.inf
    return np.where(x < 0, np.where(fraction == 0, at_pole, reflected), direct)
