"""Factoring and solving over batches of matrices, and Fourier transforms along one axis.

A failure is NumPy's LinAlgError. No transform scales its result. FLOP counts are for reals.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel
from zgrad.backends.storage import Array


def _cubic(factor: float) -> Callable[..., int]:
    def flops(a: Array, *_: Any) -> int:
        return int(factor * a.size * min(a.shape[-2:]))

    flops.__doc__ = f"{factor:.2g} * batch * m * n * min(m, n)"
    return flops


def _substitution_flops(a: Array, b: Array, *_: Any) -> int:
    """batch * n * n * columns"""
    return int(max(a.size * b.shape[-1], b.size * a.shape[-1]))


def _solve_flops(a: Array, b: Array) -> int:
    """batch * n * n * (0.67 * n + 2 * columns)"""
    return 2 * a.size * int(a.shape[-1]) // 3 + 2 * _substitution_flops(a, b)


def _finite(a: Array) -> Array:
    if not np.isfinite(a).all():  # some LAPACKs would never return
        raise np.linalg.LinAlgError("it holds infinity or NaN")
    return a


def _broadcast(a: Array, b: Array) -> tuple[Array, Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])


@kernel("linalg", 2, _solve_flops, takes_complex=True)
def solve(a: Array, b: Array) -> Any:
    """(..., n, n), (..., n, k) -> (..., n, k)"""
    return np.linalg.solve(*_broadcast(a, b))


@kernel("linalg", 2, _substitution_flops, takes_complex=True)
def solve_triangular(a: Array, b: Array, upper: bool, unit_diagonal: bool) -> Array:
    """Like `solve`, by substitution. It reads only one triangle of `a`."""
    a, b = _broadcast(a, b)
    x, n = b.astype(np.result_type(b, np.float64), order="C"), a.shape[-1]
    for i in reversed(range(n)) if upper else range(n):
        known = slice(i + 1, n) if upper else slice(i)
        x[..., i, :] -= (a[..., i : i + 1, known] @ x[..., known, :])[..., 0, :]
        if not unit_diagonal:
            x[..., i, :] /= a[..., i, i, None]
    return x


@kernel("linalg", 1, _cubic(2 / 3), takes_complex=True)
def det(a: Array) -> Any:
    return np.linalg.det(a)


@kernel("linalg", 1, _cubic(2 / 3), takes_complex=True)
def slogdet(a: Array) -> tuple[Any, ...]:
    """The determinant's sign, or phase, and the logarithm of its size."""
    return tuple(np.linalg.slogdet(a))


@kernel("linalg", 1, _cubic(1 / 3), takes_complex=True)
def cholesky(a: Array) -> Any:
    """The lower factor, from the lower triangle."""
    factor = np.linalg.cholesky(a)
    if np.isnan(factor).any():  # only some LAPACKs notice
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return factor


@kernel("linalg", 1, _cubic(8 / 3), takes_complex=True)
def qr(a: Array, complete: bool) -> tuple[Any, ...]:
    return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))


@kernel("linalg", 1, _cubic(21), takes_complex=True)
def svd(a: Array, full: bool) -> tuple[Any, ...]:
    """U, the singular values from the largest down, and the adjoint of V."""
    return tuple(np.linalg.svd(_finite(a), full))


@kernel("linalg", 1, _cubic(9), takes_complex=True)
def eigh(a: Array) -> tuple[Any, ...]:
    """The eigenvalues from the smallest up, and eigenvectors, from the lower triangle."""
    return tuple(np.linalg.eigh(_finite(np.tril(a))))


@kernel("linalg", 1, _cubic(25), takes_complex=True)
def eig(a: Array) -> tuple[Any, ...]:
    """The eigenvalues and unit eigenvectors, complex whatever their values."""
    return tuple(result.astype(np.complex128) for result in np.linalg.eig(_finite(a)))


def _n_log_n(factor: float) -> Callable[..., int]:
    def flops(x: Array, axis: int, *_: Any) -> int:
        return int(factor * x.size * math.log2(max(x.shape[axis], 1)))

    flops.__doc__ = f"{factor} * elements * log2(length)"
    return flops


@kernel("fourier", 1, _n_log_n(5), takes_complex=True)
def fft(x: Array, axis: int, inverse: bool) -> Array:
    """`y[k] = sum(x[j] * exp(-2j * pi * j * k / n))`. The inverse's exponent is positive."""
    wide = x.astype(np.complex128)
    result = np.fft.ifft(wide, None, axis, "forward") if inverse else np.fft.fft(wide, None, axis)
    return np.ascontiguousarray(result)


@kernel("fourier", 1, _n_log_n(2.5), takes_complex=True)
def rfft(x: Array, axis: int) -> Array:
    """The first `n // 2 + 1` terms of a real signal's transform."""
    return np.ascontiguousarray(np.fft.rfft(x.astype(np.float64), None, axis))


@kernel("fourier", 1, _n_log_n(5), takes_complex=True)
def irfft(x: Array, axis: int, length: int) -> Array:
    """The real signal whose transform starts with these `length // 2 + 1` terms."""
    return np.ascontiguousarray(np.fft.irfft(x.astype(np.complex128), length, axis, "forward"))
