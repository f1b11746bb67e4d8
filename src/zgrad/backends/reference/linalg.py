"""Factoring and solving, over batches of matrices. A failure is NumPy's LinAlgError."""

from typing import Any

import numpy as np

from zgrad.backends.storage import Array


def _finite(a: Array) -> Array:
    if not np.isfinite(a).all():  # some LAPACKs would never return
        raise np.linalg.LinAlgError("it holds infinity or NaN")
    return a


def _broadcast(a: Array, b: Array) -> tuple[Array, Array]:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])


def solve(a: Array, b: Array) -> Any:
    """(..., n, n), (..., n, k) -> (..., n, k)"""
    return np.linalg.solve(*_broadcast(a, b))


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


def det(a: Array) -> Any:
    return np.linalg.det(a)


def slogdet(a: Array) -> tuple[Any, ...]:
    """The determinant's sign, or phase, and the logarithm of its size."""
    return tuple(np.linalg.slogdet(a))


def cholesky(a: Array) -> Any:
    """The lower factor, from the lower triangle."""
    factor = np.linalg.cholesky(a)
    if np.isnan(factor).any():  # only some LAPACKs notice
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return factor


def qr(a: Array, complete: bool) -> tuple[Any, ...]:
    return tuple(np.linalg.qr(a, "complete" if complete else "reduced"))


def svd(a: Array, full: bool) -> tuple[Any, ...]:
    """U, the singular values from the largest down, and the adjoint of V."""
    return tuple(np.linalg.svd(_finite(a), full))


def eigh(a: Array) -> tuple[Any, ...]:
    """The eigenvalues from the smallest up, and eigenvectors, from the lower triangle."""
    return tuple(np.linalg.eigh(_finite(np.tril(a))))


def eig(a: Array) -> tuple[Any, ...]:
    """The eigenvalues and unit eigenvectors, complex whatever their values."""
    return tuple(result.astype(np.complex128) for result in np.linalg.eig(_finite(a)))
