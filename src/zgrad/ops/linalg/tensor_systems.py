"""Inverses and solutions that are short uses of the solvers."""

import math
from collections.abc import Sequence

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of
from zgrad.ops.linalg import solvers
from zgrad.ops.tensor.joining import cat


@autocast_float32
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
    solvers.check_matrices("cholesky_inverse", input, square=True)
    return solvers.cholesky_solve(solvers.identity_like(input).expand_as(input), input, upper)


@autocast_float32
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of `A` for `tensordot` over `ind` dimensions."""
    shape = array_of("tensorinv", A).shape
    if ind < 1 or (size := math.prod(shape[:ind])) != math.prod(shape[ind:]):
        raise RuntimeError(f"tensorinv: {describe(A)} is not square when cut at ind={ind}")
    return solvers.inverted("tensorinv", A.reshape(size, size)).reshape(shape[ind:] + shape[:ind])


@autocast_float32
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The `X` for which `tensordot(A, X, X.ndim)` is `B`, once `A`'s `dims` are moved last."""
    size = array_of("tensorsolve", B).size
    if array_of("tensorsolve", A).size != size * size:
        raise RuntimeError(f"tensorsolve: {describe(A)} is not square for {describe(B)}")
    if dims:
        A = A.movedim(tuple(dims), tuple(range(-len(dims), 0)))
    return solvers.solve(A.reshape(size, size), B.flatten()).reshape(A.shape[B.ndim :])


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers from 0 to `N` - 1 of each element: (..., n) -> (..., n, N). `N` defaults to n."""
    x = x if array_of("vander", x).ndim else x.view(1)
    if (N := x.size(-1) if N is None else N) < 2:
        raise RuntimeError(f"vander: N must be at least 2, got {N}")
    powers = x.unsqueeze(-1).expand(*x.shape, N - 1).cumprod(-1)
    return cat([powers.new_ones(*x.shape, 1), powers], -1)


@autocast_float32
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections: (..., m, n), (..., k) -> (..., m, n).

    Reflection i is `I - tau[i] * v @ v.mH`, where v is 1 at i and `A`'s column i below that.
    """
    op = "householder_product"
    solvers.check_matrices(op, A)
    *batch, rows, columns = A.shape
    if array_of(op, tau).shape[:-1] != tuple(batch) or not rows >= columns >= tau.size(-1):
        raise RuntimeError(f"{op}: {describe(tau)} does not fit {describe(A)}")
    product = A.new_ones(A.shape).tril().triu()
    vectors = A.tril(-1) + product
    for i in reversed(range(tau.size(-1))):
        v = vectors[..., i : i + 1]
        product = product - (v * tau[..., i, None, None]) @ (v.mH @ product)
    return product
