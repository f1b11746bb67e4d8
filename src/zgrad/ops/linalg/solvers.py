"""Linear systems, inverses and determinants, over batches of matrices."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import HALVES
from zgrad.core.tape import Grads, Output, Wanted, needed_by, record_fork, record_joint
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_same_dtype
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.creation import eye, zeros_like
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.elementwise.complex_numbers import complex


class LinAlgError(RuntimeError):
    """A matrix is singular, or is otherwise not one that the op can factor."""


class SignAndLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def check_matrices(op: str, A: Tensor, *, square: bool = False) -> None:
    shape = array_of(op, A).shape
    if not A.dtype._has_gradients or A.dtype in HALVES:
        raise RuntimeError(f"{op}: expected float32, float64 or complex, got {describe(A)}")
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{op}: expected {kind} in the last two dimensions, got {describe(A)}")


def factored(op: str, kernel: Callable[..., Any], A: Tensor, *rest: Any) -> Any:
    try:
        return kernel(A._array, *rest)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{op}: failed on {describe(A)}: {str(error).lower()}") from None


def identity_like(A: Tensor) -> Tensor:
    return eye(A.size(-1), dtype=A.dtype)


def check_system(op: str, A: Tensor, B: Tensor, left: bool) -> None:
    check_matrices(op, A, square=True)
    check_same_dtype(op, A, B)
    if array_of(op, B).ndim < 2 or B.size(-2 if left else -1) != A.size(-1):
        equation = "A @ X = B" if left else "X @ A = B"
        raise RuntimeError(f"{op}: {describe(A)} and {describe(B)} do not fit {equation}")
    common_shape(op, A.shape[:-2], B.shape[:-2])


def _solve(op: str, A: Tensor, B: Tensor) -> Tensor:
    X = factored(op, kernels.solve, A, B._array)
    return record_joint(op, X, _solve_backward, (A, B), op, A, needed_by(A, Output(X)))


def _solve_backward(grad: Tensor, wanted: Wanted, op: str, A: Tensor, X: Tensor) -> Grads:
    grad_b = _solve(op, A.mT, grad)
    return -grad_b @ X.mT if wanted[0] else None, grad_b


@autocast_float32
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or unless `left` of `X @ A = B`. Batches broadcast.

    (..., n, n), (..., n, k) -> (..., n, k). B may also be (n), or a vector for each matrix.
    """
    check_matrices("solve", A, square=True)
    if left and (array_of("solve", B).ndim == 1 or B.shape == A.shape[:-1]):
        check_system("solve", A, B.unsqueeze(-1), left)
        return _solve("solve", A, B.unsqueeze(-1)).squeeze(-1)
    check_system("solve", A, B, left)
    return _solve("solve", A, B) if left else _solve("solve", A.mT, B.mT).mT


def inverted(op: str, A: Tensor) -> Tensor:
    check_matrices(op, A, square=True)
    return _solve(op, A, identity_like(A))


@autocast_float32
def inv(A: Tensor) -> Tensor:
    """The inverse of each (n, n) matrix."""
    return inverted("inv", A)


@autocast_float32
def inverse(input: Tensor) -> Tensor:
    """The same as `linalg.inv`."""
    return inverted("inverse", input)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve`, reading only one triangle of A and, if `unitriangular`, ones on its diagonal."""
    check_system("solve_triangular", A, B, left)
    if not left:
        return solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT
    X = kernels.solve_triangular(A._array, B._array, upper, unitriangular)
    saved = A, needed_by(A, Output(X)), upper, unitriangular
    return record_joint("solve_triangular", X, _triangular_backward, (A, B), *saved)


def _triangular_backward(
    grad: Tensor, wanted: Wanted, A: Tensor, X: Tensor, upper: bool, unit: bool
) -> Grads:
    grad_b = solve_triangular(A.mT, grad, upper=not upper, unitriangular=unit)
    if not wanted[0]:
        return None, grad_b
    grad_a = -grad_b @ X.mT
    return grad_a.triu(int(unit)) if upper else grad_a.tril(-int(unit)), grad_b


@autocast_float32
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X of `A @ X = input`, where `input2` is A's Cholesky factor."""
    check_system("cholesky_solve", input2, input, True)
    L = input2.mH if upper else input2
    return solve_triangular(L.mH, solve_triangular(L, input, upper=False), upper=True)


def signed_log_determinant(op: str, A: Tensor) -> SignAndLog:
    check_matrices(op, A, square=True)
    sign, size = kernels.slogdet(A._array)
    return SignAndLog(*record_fork(op, (sign, size), _slogdet_backward, A, A, Output(sign)))


def _slogdet_backward(grads: dict[int, Tensor], _wanted: Wanted, A: Tensor, sign: Tensor) -> Grads:
    if 1 not in grads and not A.is_complex():
        return (zeros_like(A),)
    factor = grads[1] if 1 in grads else zeros_like(sign.real)
    if 0 in grads and A.is_complex():  # the phase turns with the imaginary part of log(det)
        factor = complex(factor, (grads[0] * sign).imag)
    singular = (sign == 0)[..., None, None]
    inverses = where(singular, math.nan, inv(where(singular, identity_like(A), A)))
    return (factor[..., None, None] * inverses.mT,)


def slogdet(A: Tensor) -> SignAndLog:
    """Each determinant's sign, or its phase if complex, and the logarithm of its size."""
    return signed_log_determinant("slogdet", A)


def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant: NaN for a real one that is negative."""
    sign, size = signed_log_determinant("logdet", input)
    return size + sign.log() if input.is_complex() else size + where(sign < 0, math.nan, 0).to(size)
