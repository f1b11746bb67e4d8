"""Matrix factorizations, over batches of matrices.

None is holomorphic, so each rule is written as the literature has it, in the gradients that users
see; `_factors` conjugates them for the engine.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zgrad.backends import kernels
from zgrad.backends.storage import Array
from zgrad.core.tape import Grads, Output, Wanted, record_fork
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import check_choice, check_each
from zgrad.ops.linalg.solvers import check_matrices, factored, solve, solve_triangular
from zgrad.ops.promotion import excess
from zgrad.ops.tensor.creation import eye, zeros_like
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import cat

# How far from zero the gradient along a vector's phase may be, as in PyTorch.
_PHASE_TOLERANCE = 1e-2
Given = dict[int, Tensor]  # the gradients of the factors that were used, by position


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _factors(
    op: str, arrays: Sequence[Array], rule: Callable[..., Tensor], A: Tensor
) -> list[Tensor]:
    """The results of an op whose rule takes their gradients and then the results themselves."""
    outputs = (Output(array, i) for i, array in enumerate(arrays))
    return record_fork(op, arrays, _conjugating, A, rule, *outputs)


def _conjugating(grads: Given, _wanted: Wanted, rule: Callable[..., Tensor], *saved: Any) -> Grads:
    return (rule({i: grad.conj() for i, grad in grads.items()}, *saved).conj(),)


def _diagonal(x: Tensor) -> Tensor:
    return x.diagonal(0, -2, -1)


def _over_gaps(x: Tensor, values: Tensor) -> Tensor:
    """`x[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    same = eye(values.size(-1)).bool()
    return where(same, 0, x / where(same, 1, values.unsqueeze(-2) - values.unsqueeze(-1)))


def _check_phase_is_ignored(op: str, projected: Tensor) -> None:
    if projected.is_complex():
        text = f"{op}: complex vectors are defined only up to a phase, but the loss depends on it"
        check_each(_diagonal(projected).imag.abs(), lambda x: ~(x > _PHASE_TOLERANCE), text)


@autocast_float32
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The L of `A = L @ L.mH`, from A's lower triangle; or with `upper`, `L.mH` from its upper."""
    check_matrices("cholesky", A, square=True)
    if upper:
        return cholesky(A.mH).mH
    return _factors("cholesky", [factored("cholesky", kernels.cholesky, A)], _cholesky_rule, A)[0]


def _cholesky_rule(grads: Given, L: Tensor) -> Tensor:
    lower = (L.mH @ grads[0]).tril()
    halfway = solve_triangular(L.mH, (lower + lower.tril(-1).mH) / 2, upper=True)
    return solve_triangular(L, halfway, upper=False, left=False)


@autocast_float32
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """(..., m, n) -> orthonormal Q (..., m, k) and upper triangular R (..., k, n).

    k is min(m, n), or m in the mode "complete". The mode "r" leaves Q empty.
    """
    check_matrices("qr", A)
    check_choice("qr", "mode", mode, ("reduced", "complete", "r"))
    Q, R = _factors("qr", factored("qr", kernels.qr, A, mode == "complete"), _qr_rule, A)
    return QR(A.new_empty(0) if mode == "r" else Q, R)


def _qr_rule(grads: Given, Q: Tensor, R: Tensor) -> Tensor:
    k, n = R.shape[-2:]
    if k > n:
        raise RuntimeError('qr: the mode "complete" has no gradient for more rows than columns')
    grad_q, grad_r = (grads[i] if i in grads else zeros_like(x) for i, x in enumerate((Q, R)))
    scale = excess(R, (-2, -1), 0.25)  # or its product with its gradient could overflow
    R, grad_q = R / scale, grad_q / scale
    # The first k columns of A settle Q. The rest of R is Q.mH times the rest of A.
    square, grad_rest = R[..., :k], grad_r[..., k:]
    grad_q = grad_q + Q @ R[..., k:] @ grad_rest.mH
    mixed = grad_r[..., :k] @ square.mH - Q.mH @ grad_q
    hermitian = mixed.triu(1) + mixed.triu(1).mH + _diagonal(mixed).real.diag_embed()
    first = solve_triangular(square.mH, grad_q + Q @ hermitian, upper=False, left=False)
    return cat([first, Q @ grad_rest], -1)


def singular_factors(op: str, A: Tensor, full: bool = False) -> SVD:
    check_matrices(op, A)
    return SVD(*_factors(op, factored(op, kernels.svd, A, full), _svd_rule, A))


@autocast_float32
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """`A = U @ diag(S) @ Vh`: (..., m, n) -> (..., m, k), (..., k), (..., k, n) for k = min(m, n).

    `full_matrices` completes U and Vh to squares, with vectors that pass no gradient. The vectors'
    gradients need distinct singular values, and a loss that ignores their signs or phases.
    """
    return singular_factors("svd", A, full_matrices)


@autocast_float32
def svdvals(A: Tensor) -> Tensor:
    """(..., m, n) -> the min(m, n) singular values, from the largest down."""
    return singular_factors("svdvals", A).S


def _svd_rule(grads: Given, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    k = S.size(-1)
    U, Vh, columns = U[..., :k], Vh[..., :k, :], S.unsqueeze(-2)
    inner = (grads[1] if 1 in grads else zeros_like(S)).diag_embed().to(U.dtype)
    if grads.keys() == {1}:
        return U @ inner @ Vh
    grad_u = grads[0][..., :k] if 0 in grads else zeros_like(U)
    grad_vh = grads[2][..., :k, :] if 2 in grads else zeros_like(Vh)
    left, right = U.mH @ grad_u, Vh @ grad_vh.mH
    _check_phase_is_ignored("svd", left + right)
    turn_u, turn_v = left - left.mH, right - right.mH
    sums = columns + columns.mT  # a gap between squares is this times the gap, which stays in range
    sums = where(eye(k).bool(), 1, sums)
    inner = inner + _over_gaps(turn_u * (columns / sums) + columns.mT / sums * turn_v, S)
    if U.is_complex():
        inner = inner + (_diagonal(turn_u) / (2 * S)).diag_embed()
    result = U @ inner @ Vh
    # The longer side's vectors can also turn out of the space that they span.
    if U.size(-2) > k and 0 in grads:
        result = result + ((grad_u - U @ left) / columns) @ Vh
    if Vh.size(-1) > k and 2 in grads:
        result = result + (U / columns) @ (grad_vh - right.mH @ Vh)
    return result


def hermitian_pairs(op: str, A: Tensor, UPLO: str = "L") -> Eigenpairs:
    check_matrices(op, A, square=True)
    check_choice(op, "UPLO", UPLO, ("L", "U", "l", "u"))
    A = A if UPLO in "Ll" else A.mH
    return Eigenpairs(*_factors(op, factored(op, kernels.eigh, A), _eigh_rule, A))


@autocast_float32
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """A Hermitian matrix's real eigenvalues, from the smallest up, and eigenvectors as columns.

    It reads only the lower ("L") or upper ("U") triangle. The vectors' gradients are as for `svd`.
    """
    return hermitian_pairs("eigh", A, UPLO)


@autocast_float32
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return hermitian_pairs("eigvalsh", A, UPLO).eigenvalues


def _eigh_rule(grads: Given, values: Tensor, V: Tensor) -> Tensor:
    inner = (grads[0] if 0 in grads else zeros_like(values)).diag_embed().to(V.dtype)
    if 1 in grads:
        projected = V.mH @ grads[1]
        _check_phase_is_ignored("eigh", projected)
        inner = inner + _over_gaps((projected - projected.mH) / 2, values)
    return V @ inner @ V.mH


def _general_pairs(op: str, A: Tensor) -> Eigenpairs:
    check_matrices(op, A, square=True)
    return Eigenpairs(*_factors(op, factored(op, kernels.eig, A), _eig_rule, A))


@autocast_float32
def eig(A: Tensor) -> Eigenpairs:
    """(..., n, n) -> complex eigenvalues (..., n), in no set order, and unit vectors as columns.

    The vectors' gradients are as for `svd`.
    """
    return _general_pairs("eig", A)


@autocast_float32
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return _general_pairs("eigvals", A).eigenvalues


def _eig_rule(grads: Given, values: Tensor, V: Tensor) -> Tensor:
    inner = (grads[0] if 0 in grads else zeros_like(values)).diag_embed()
    if 1 in grads:
        projected = V.mH @ grads[1]
        _check_phase_is_ignored("eig", projected)
        # The vectors keep their length, so what would stretch them is taken out.
        projected = projected - V.mH @ V * _diagonal(projected).real.unsqueeze(-2)
        inner = inner + _over_gaps(projected, values.conj())
    return solve(V.mH, inner @ V.mH)
