"""The Fourier and linear-algebra kernels. FLOP counts are the usual leading terms, for reals."""

from collections.abc import Callable
from math import log2
from typing import Any

from zgrad.backends.dispatch import Kernel
from zgrad.backends.reference import fourier, linalg
from zgrad.backends.storage import Array


def _transform(reference: Callable[..., Array], factor: float) -> Kernel[..., Array]:
    def flops(x: Array, axis: int, *_: Any) -> int:
        return int(factor * x.size * log2(max(x.shape[axis], 1)))

    flops.__doc__ = f"{factor} * elements * log2(length)"
    return Kernel(reference, "fourier", 1, flops, takes_complex=True)


def _cubic(reference: Callable[..., Any], factor: float) -> Kernel[..., Any]:
    def flops(a: Array, *_: Any) -> int:
        return int(factor * a.size * min(a.shape[-2:]))

    flops.__doc__ = f"{factor:.2g} * batch * m * n * min(m, n)"
    return Kernel(reference, "linalg", 1, flops, takes_complex=True)


def _substitution_flops(a: Array, b: Array, *_: Any) -> int:
    """batch * n * n * columns"""
    return int(max(a.size * b.shape[-1], b.size * a.shape[-1]))


def _solve_flops(a: Array, b: Array) -> int:
    """batch * n * n * (0.67 * n + 2 * columns)"""
    return 2 * a.size * int(a.shape[-1]) // 3 + 2 * _substitution_flops(a, b)


fft = _transform(fourier.fft, 5)
rfft = _transform(fourier.rfft, 2.5)
irfft = _transform(fourier.irfft, 5)

solve = Kernel(linalg.solve, "linalg", 2, _solve_flops, takes_complex=True)
solve_triangular = Kernel(
    linalg.solve_triangular, "linalg", 2, _substitution_flops, takes_complex=True
)
det = _cubic(linalg.det, 2 / 3)
slogdet = _cubic(linalg.slogdet, 2 / 3)
cholesky = _cubic(linalg.cholesky, 1 / 3)
qr = _cubic(linalg.qr, 8 / 3)
svd = _cubic(linalg.svd, 21)
eigh = _cubic(linalg.eigh, 9)
eig = _cubic(linalg.eig, 25)
