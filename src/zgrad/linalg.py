"""Linear algebra, as in `torch.linalg`. Matrices lie in the last two dimensions of a batch."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from zgrad.backends.dtypes import DType, int64
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32, autocast_low
from zgrad.ops.checks import array_of, check_choice, check_inexact, check_same_dtype
from zgrad.ops.linalg import vectors
from zgrad.ops.linalg.factorizations import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    hermitian_pairs,
    qr,
    singular_factors,
    svd,
    svdvals,
)
from zgrad.ops.linalg.matrix_functions import (
    det,
    matrix_exp,
    matrix_power,
    pseudoinverse,
    significant,
)
from zgrad.ops.linalg.products import matmul
from zgrad.ops.linalg.solvers import (
    LinAlgError,
    check_matrices,
    inv,
    inverted,
    slogdet,
    solve,
    solve_triangular,
)
from zgrad.ops.linalg.tensor_systems import householder_product, tensorinv, tensorsolve, vander
from zgrad.ops.promotion import Operand, excess
from zgrad.ops.shapes import Dims, common_shape, numpy_keywords, wrap_dim, wrap_dims
from zgrad.ops.tensor.norms import norm_operand, p_norm

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "householder_product",
    "inv",
    "lstsq",
    "matmul",
    "matrix_exp",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensorinv",
    "tensorsolve",
    "vander",
    "vecdot",
    "vector_norm",
]

_Order = float | str
_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


class _LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@numpy_keywords
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, or over all. 0 counts what is not zero."""
    return p_norm("vector_norm", norm_operand("vector_norm", x, dtype), ord, dim, keepdim)


@numpy_keywords
def matrix_norm(
    A: Tensor,
    ord: _Order = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The norm of the matrices in the two dimensions `dim`.

    "fro" is Frobenius's, and "nuc" the sum of the singular values. 1, 2 and inf give the largest
    column sum, singular value and row sum, and their negatives the smallest.
    """
    return _matrix_norm("matrix_norm", norm_operand("matrix_norm", A, dtype), ord, dim, keepdim)


def _matrix_norm(op: str, A: Tensor, order: _Order, dim: Dims, keepdim: bool) -> Tensor:
    check_choice(op, "ord", order, _MATRIX_ORDERS)
    dims = wrap_dims(op, dim, A.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"{op}: expected two dimensions of {describe(A)}, got {dim}")
    if order == "fro":
        return p_norm(op, A, 2, dims, keepdim)
    batch = A.movedim(dims, (-2, -1))
    if order in ("nuc", 2, -2):
        sizes = singular_factors(op, batch).S
    else:
        sizes = batch.abs().sum(-2 if order in (1, -1) else -1)
    if isinstance(order, str) or (order > 0 and not sizes.size(-1)):
        result = sizes.sum(-1)
    else:
        result = p_norm(op, sizes, math.copysign(math.inf, order), -1, False)
    kept = [1 if d in dims else n for d, n in enumerate(A.shape)]
    return result.reshape(kept) if keepdim else result


@numpy_keywords
def norm(
    A: Tensor,
    ord: _Order | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. By default, of all elements."""
    A = norm_operand("norm", A, dtype)
    count = len(wrap_dims("norm", dim, A.ndim))
    if count not in (1, 2) and (ord is not None or (dim is not None and A.ndim)):
        raise RuntimeError(f"norm: expected one or two dimensions of {describe(A)}, got dim={dim}")
    if ord is not None and count == 2:
        return _matrix_norm("norm", A, ord, dim, keepdim)
    return p_norm("norm", A, 2 if ord is None else ord, dim, keepdim)


@autocast_float32
def cond(A: Tensor, p: _Order | None = None) -> Tensor:
    """The condition number in the `matrix_norm` of order `p`, by default 2."""
    check_matrices("cond", A)
    if p is None or p in (2, -2):
        S = singular_factors("cond", A).S
        if not S.size(-1):
            return S.sum(-1)
        return S[..., -1] / S[..., 0] if p == -2 else S[..., 0] / S[..., -1]
    sizes = [_matrix_norm("cond", x, p, (-2, -1), False) for x in (A, inverted("cond", A))]
    return sizes[0] * sizes[1]


def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudoinverse: (..., m, n) -> (..., n, m), at the rank that `matrix_rank` gives.

    `rcond` is an older name for `rtol`.
    """
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("pinv: give rcond, or atol and rtol, not both")
    return pseudoinverse("pinv", A, atol, rtol if rcond is None else rcond, hermitian)


@autocast_float32
def matrix_rank(
    A: Tensor, *, atol: Operand | None = None, rtol: Operand | None = None, hermitian: bool = False
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest.

    Unless `atol` is positive, `rtol` defaults to the dtype's epsilon times max(m, n).
    """
    op = "matrix_rank"
    S = hermitian_pairs(op, A).eigenvalues.abs() if hermitian else singular_factors(op, A).S
    return significant(op, A, S, atol, rtol).sum(-1)


@autocast_float32
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None) -> _LeastSquares:
    """The shortest X that minimises `norm(A @ X - B)`, with shapes as for `solve`.

    As with PyTorch's default driver, `residuals` and `singular_values` are empty.
    """
    check_matrices("lstsq", A)
    check_inexact("lstsq", A, B)
    is_vector = array_of("lstsq", B).ndim == 1 or B.shape == A.shape[:-1]
    columns = B.unsqueeze(-1) if is_vector else B
    if columns.ndim != A.ndim or columns.size(-2) != A.size(-2):
        raise RuntimeError(f"lstsq: {describe(A)} and {describe(B)} do not fit A @ X = B")
    batch = common_shape("lstsq", A.shape[:-2], columns.shape[:-2])
    scale = excess(A, (-2, -1), 0.25)  # which cancels, but keeps the gradient's steps in range
    X = pseudoinverse("lstsq", A / scale, None, rcond) @ (columns / scale)
    rank = matrix_rank(A.detach(), rtol=rcond).expand(batch).to(int64, copy=True)
    nothing = A.real.new_empty(0)
    return _LeastSquares(X.squeeze(-1) if is_vector else X, nothing, rank, nothing.clone())


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`zgrad.diagonal`, of the last two dimensions by default."""
    array_of("diagonal", A)
    return A.diagonal(offset, dim1, dim2)


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """`zgrad.cross`, along the last dimension by default."""
    return vectors.cross(input, other, dim)


@autocast_low
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """`sum(conj(x) * y)` along `dim`, for two tensors that broadcast."""
    check_inexact("vecdot", x, y)
    shape = common_shape("vecdot", x.shape, array_of("vecdot", y).shape)
    return (x.conj() * y).sum(wrap_dim("vecdot", dim, len(shape)))


@autocast_low
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, grouped to take the fewest steps. Either end may be a vector."""
    shapes = [array_of("multi_dot", x).shape for x in tensors]
    sides = [(1, *shapes[0])[-2:], *shapes[1:-1], (*shapes[-1], 1)[:2]] if len(shapes) > 1 else []
    chained = all(len(a) == len(b) == 2 and a[1] == b[0] for a, b in itertools.pairwise(sides))
    if not (sides and chained) or max(map(len, shapes)) > 2:
        raise RuntimeError(f"multi_dot: cannot multiply shapes {[list(x) for x in shapes]}")
    check_same_dtype("multi_dot", *tensors)

    @functools.cache
    def cheapest(first: int, last: int) -> tuple[int, int]:
        """The cost of multiplying these tensors, and the one that ends the left group."""
        outer = sides[first][0] * sides[last][1]
        costs = (
            (cheapest(first, cut)[0] + cheapest(cut + 1, last)[0] + outer * sides[cut][1], cut)
            for cut in range(first, last)
        )
        return min(costs, default=(0, first))

    def product(first: int, last: int) -> Tensor:
        cut = cheapest(first, last)[1]
        return tensors[first] if first == last else product(first, cut) @ product(cut + 1, last)

    return product(0, len(tensors) - 1)
