"""Discrete Fourier transforms along one axis. None of them scales its result."""

import numpy as np

from zgrad.backends.storage import Array


def fft(x: Array, axis: int, inverse: bool) -> Array:
    """`y[k] = sum(x[j] * exp(-2j * pi * j * k / n))`. The inverse's exponent is positive."""
    wide = x.astype(np.complex128)
    result = np.fft.ifft(wide, None, axis, "forward") if inverse else np.fft.fft(wide, None, axis)
    return np.ascontiguousarray(result)


def rfft(x: Array, axis: int) -> Array:
    """The first `n // 2 + 1` terms of a real signal's transform."""
    return np.ascontiguousarray(np.fft.rfft(x.astype(np.float64), None, axis))


def irfft(x: Array, axis: int, length: int) -> Array:
    """The real signal whose transform starts with these `length // 2 + 1` terms."""
    return np.ascontiguousarray(np.fft.irfft(x.astype(np.complex128), length, axis, "forward"))
