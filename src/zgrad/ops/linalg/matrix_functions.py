"""Functions of whole matrices, over batches of them."""

import cmath
import math
from typing import NamedTuple

from zgrad.backends import dtypes, kernels
from zgrad.backends.recording import on_host
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Output, record
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of
from zgrad.ops.linalg.factorizations import hermitian_pairs, singular_factors
from zgrad.ops.linalg.solvers import check_matrices, identity_like, inv, inverted
from zgrad.ops.promotion import Operand, excess
from zgrad.ops.shapes import common_shape, whole_number
from zgrad.ops.tensor.creation import as_tensor
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import stack

# The exponential's series, for a matrix of norm at most 1/2, is exact in float64 by this term.
_SERIES_TERMS = 16


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@autocast_float32
def det(A: Tensor) -> Tensor:
    """The determinant: (..., n, n) -> (...)."""
    check_matrices("det", A, square=True)
    result = kernels.det(A._array)
    return record("det", result, _det_backward, A, A, Output(result))


def _det_backward(grad: Tensor, A: Tensor, determinant: Tensor) -> Tensor:
    if grad_mode.enabled:
        adjugate = _adjugate(A, determinant)
    else:  # each replay of a compiled step must look for singular matrices anew
        arrays = A._array, determinant._array
        adjugate = wrap(on_host(lambda *x: _adjugate(*map(wrap, x))._array, *arrays))
    return grad[..., None, None] * adjugate.mT


def _adjugate(A: Tensor, determinant: Tensor) -> Tensor:
    singular = determinant == 0
    regular = where(singular[..., None, None], identity_like(A), A)
    adjugate = determinant[..., None, None] * inv(regular)
    if singular.any():
        adjugate[singular] = stack([_singular_adjugate(matrix) for matrix in A[singular]])
    return adjugate


def _singular_adjugate(A: Tensor) -> Tensor:
    """The mean of the adjugates of regular matrices around A, so right in every derivative too.

    Adding t times a matrix of rank d makes the adjugate a polynomial in t of degree d. Its value at
    zero is its mean over d + 1 points spaced evenly round a circle.
    """
    U, S, Vh = singular_factors("det", A.detach())
    rank = min(int(significant("det", A, S, None, None).sum()), len(S) - 1)
    radius = min(float(S[rank - 1]), 1) / math.e if rank else 1
    count = len(S) - rank + 1
    points = as_tensor(
        [cmath.rect(radius, math.tau * i / count) for i in range(count)], dtypes.complex128
    )
    around = A + points.view(-1, 1, 1) * (U[:, rank:] @ Vh[rank:])
    mean = (det(around).view(-1, 1, 1) * inv(around)).mean(0)
    return (mean if A.is_complex() else mean.real).to(A.dtype)


def significant(
    op: str, A: Tensor, S: Tensor, atol: Operand | None, rtol: Operand | None
) -> Tensor:
    """Which singular values exceed both `atol` and `rtol` times the largest."""
    floor = as_tensor(0 if atol is None else atol, dtypes.float64).unsqueeze(-1)
    default = where(floor > 0, 0, floor.new_full((), dtypes.finfo(A.dtype).eps * max(A.shape[-2:])))
    ratio = default if rtol is None else as_tensor(rtol, dtypes.float64).unsqueeze(-1)
    common_shape(op, S.shape, floor.shape, ratio.shape)
    return S.gt(floor.maximum(ratio * S.amax(-1, True)) if S.size(-1) else floor)


@autocast_float32
def pseudoinverse(
    op: str, A: Tensor, atol: Operand | None, rtol: Operand | None, hermitian: bool = False
) -> Tensor:
    check_matrices(op, A)
    if hermitian:
        S, U = hermitian_pairs(op, A.detach())
        Vh = U.mH
    else:
        U, S, Vh = singular_factors(op, A.detach())
    reciprocals = where(significant(op, A, S.abs(), atol, rtol), 1 / S, 0)
    result = ((Vh.mH * reciprocals.unsqueeze(-2)) @ U.mH).detach()._array
    return record(op, result, _pinv_backward, A, A, Output(result))


def _pinv_backward(grad: Tensor, A: Tensor, P: Tensor) -> Tensor:
    # Unlike a path through the SVD, this holds for equal singular values and for any fixed rank.
    scale = excess(A, (-2, -1), 0.25) / excess(P, (-2, -1), 0.25)  # keeps P @ P in range
    grad, A, P = grad / scale, A / scale, P * scale
    left, right = grad.mT @ P @ P.mH, P.mH @ P @ grad.mT
    return ((left - A @ P @ left + right - right @ P @ A).conj() - P.mT @ grad @ P.mT) / scale


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`, with `rcond` as its `rtol`."""
    return pseudoinverse("pinverse", input, None, rcond)


@autocast_float32
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> USV:
    """The older form of `linalg.svd`. It gives V itself, and zeros unless `compute_uv`."""
    U, S, Vh = singular_factors("svd", input, not (some and compute_uv))
    return USV(U, S, Vh.mH) if compute_uv else USV(U.new_zeros(U.shape), S, Vh.new_zeros(Vh.shape))


@autocast_float32
def matrix_power(A: Tensor, n: int) -> Tensor:
    """Each (m, m) matrix to a whole power. A negative one inverts it."""
    count = whole_number("matrix_power", "n", n)
    if array_of("matrix_power", A).ndim < 2 or A.size(-1) != A.size(-2):
        raise RuntimeError(f"matrix_power: expected square matrices, got {describe(A)}")
    if count < 0:
        return matrix_power(inverted("matrix_power", A), -count)
    if count < 2:
        return A.clone() if count else A.clone().copy_(identity_like(A))
    half = matrix_power(A @ A, count // 2)
    return half @ A if count % 2 else half


@autocast_float32
def matrix_exp(A: Tensor) -> Tensor:
    """The exponential of each (n, n) matrix: its series once scaled down, then squared back."""
    check_matrices("matrix_exp", A, square=True)
    wide = A.to(dtypes.promote_types(A.dtype, dtypes.float64))
    norms = wide.detach().abs().sum((-2, -1), keepdim=True)
    halvings = where(norms.isfinite(), (norms.log() / math.log(2) + 1).ceil().clamp(min=0), 0)
    small, result = wide / 2**halvings, identity_like(wide)
    for term in range(_SERIES_TERMS, 0, -1):
        result = identity_like(wide) + small @ result / term
    for done in range(int(halvings.max()) if halvings.numel() else 0):
        result = where(halvings > done, result @ result, result)
    return result.to(A.dtype)
