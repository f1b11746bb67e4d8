"""Products and distances of vectors and matrices, each a few lines over `matmul` or `norm`."""

import functools
from collections.abc import Callable

from zgrad.autograd.ops.checks import (
    array_of,
    check_broadcasts_to,
    check_choice,
    check_floats,
    check_inexact,
    check_same_dtype,
    common_shape,
    existing_dim,
)
from zgrad.autograd.ops.comparison import where
from zgrad.autograd.ops.contraction import tensordot
from zgrad.autograd.ops.joining import stack
from zgrad.autograd.ops.precision import autocast_float32, autocast_low, autocast_off
from zgrad.autograd.ops.promotion import rounded_once, widened
from zgrad.autograd.ops.reductions import magnitude, shrunk
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes
from zgrad.backends.context import context
from zgrad.backends.storage import Shape

_MANY_POINTS = 25  # above which `cdist` prefers a matmul, as PyTorch does


def _misfit(op: str, a: Tensor, b: Tensor, expected: str) -> RuntimeError:
    return RuntimeError(f"{op}: expected {expected}, got {list(a.shape)} and {list(b.shape)}")


def _product_shape(op: str, a: Tensor, b: Tensor, ranks: tuple[int, int], expected: str) -> Shape:
    check_same_dtype(op, a, b)
    lead = ranks[0] - 2
    if (a.ndim, b.ndim) != ranks or a.shape[:lead] + a.shape[-1:] != b.shape[: lead + 1]:
        raise _misfit(op, a, b, expected)
    return (*a.shape[:-1], *b.shape[lead + 1 :])


def _plus_product(
    op: str,
    operands: tuple[Tensor, Tensor, Tensor],
    shape: Shape,
    product: Callable[[Tensor, Tensor], Tensor],
    beta: float,
    alpha: float,
) -> Tensor:
    """`beta * input + alpha * product(a, b)`, where the product has `shape`."""
    check_same_dtype(op, *operands)
    input = operands[0]
    check_broadcasts_to(op, input._array.shape, shape)
    if input._array.dtype.kind in "bui":
        beta, alpha = int(beta), int(alpha)
    if beta == 0:  # not even a NaN gets through
        input = input.masked_fill(input.new_ones((), dtype=dtypes.bool_), 0)

    def formula(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
        return (x if beta in (0, 1) else x * beta).add(product(a, b), alpha=alpha)

    return rounded_once(formula, input, *operands[1:]).to(input.dtype)


@autocast_off
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """(m, k) @ (k) -> (m)"""
    _product_shape("mv", input, vec, (2, 1), "(m, k) and (k)")
    return input @ vec


@autocast_off
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`"""
    shape = _product_shape("addmv", mat, vec, (2, 1), "(m, k) and (k)")
    return _plus_product("addmv", (input, mat, vec), shape, Tensor.matmul, beta, alpha)


@autocast_low
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`"""
    shape = _product_shape("addmm", mat1, mat2, (2, 2), "(m, k) and (k, n)")
    return _plus_product("addmm", (input, mat1, mat2), shape, Tensor.matmul, beta, alpha)


@autocast_low
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`"""
    shape = _product_shape("baddbmm", batch1, batch2, (3, 3), "(b, m, k) and (b, k, n)")
    return _plus_product("baddbmm", (input, batch1, batch2), shape, Tensor.matmul, beta, alpha)


@autocast_low
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`"""
    shape = _product_shape("addbmm", batch1, batch2, (3, 3), "(b, m, k) and (b, k, n)")[1:]
    product = functools.partial(tensordot, dims=((0, 2), (0, 1)))
    return _plus_product("addbmm", (input, batch1, batch2), shape, product, beta, alpha)


def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`"""
    check_same_dtype("addr", vec1, vec2)
    if vec1.ndim != 1 or vec2.ndim != 1:
        raise _misfit("addr", vec1, vec2, "two vectors")
    shape = len(vec1), len(vec2)
    return _plus_product("addr", (input, vec1, vec2), shape, Tensor.outer, beta, alpha)


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimensions: (*a, k), (*b, k) -> (*a, *b). A 0-d one scales."""
    if not min(array_of("inner", x).ndim for x in (input, other)):
        return input * other
    if not context.autocast:
        check_same_dtype("inner", input, other)
    if input.size(-1) != other.size(-1):
        raise _misfit("inner", input, other, "the same last size")
    return tensordot(input, other, ((-1,), (-1,)))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block `element * other` for each element of `input`."""
    ndim = max(array_of("kron", x).ndim for x in (input, other))
    blocks, sizes = ((1,) * (ndim - x.ndim) + x.shape for x in (input, other))
    left = input.reshape([n for count in blocks for n in (count, 1)])
    right = other.reshape([n for size in sizes for n in (1, size)])
    return (left * right).reshape([count * size for count, size in zip(blocks, sizes, strict=True)])


def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross products of the 3-vectors along `dim`: by default, the first of size 3."""
    check_same_dtype("cross", input, other)
    common_shape("cross", input._array.shape, other._array.shape)
    if dim is None:
        dim = input.shape.index(3) if 3 in input.shape else 0
    dim = existing_dim("cross", dim, input._array)
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise _misfit("cross", input, other, f"as many dimensions, and size 3 in dim {dim}")
    a, b = widened(input).unbind(dim), widened(other).unbind(dim)
    parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
    return stack(parts, dim).to(input.dtype)


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The p-norm of `input - other`."""
    common_shape("dist", *(array_of("dist", x).shape for x in (input, other)))

    def distance(a: Tensor, b: Tensor) -> Tensor:
        check_inexact("dist", difference := a - b)
        return difference.norm(p)

    return rounded_once(distance, input, other)


@autocast_float32
def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The p-norm distance between each pair of rows: (..., m, k), (..., n, k) -> (..., m, n).

    For `p` 2, a matmul saves time and memory. It is in float64, since its terms cancel.
    """
    check_floats("cdist", x1, x2)
    if min(x1.ndim, x2.ndim) < 2 or x1.size(-1) != x2.size(-1) or not p >= 0:
        raise _misfit("cdist", x1, x2, f"(..., m, k) and (..., n, k), and a p ({p}) from 0 up")
    common_shape("cdist", x1._array.shape[:-2], x2._array.shape[:-2])
    uses_matmul = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.size(-2), x2.size(-2)) > _MANY_POINTS,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    check_choice("cdist", "compute_mode", compute_mode, list(uses_matmul))
    a, b = widened(x1), widened(x2)
    if p != 2 or not uses_matmul[compute_mode]:
        return (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1).to(x1.dtype)
    scale = magnitude(a, (-2, -1)).maximum(magnitude(b, (-2, -1))).double()
    a, b = a.double() / scale, b.double() / scale
    squares = (a * a).sum(-1, True) + (b * b).sum(-1, True).mT - 2 * (a @ b.mT)
    coincide = squares <= 0
    return (where(coincide, 0, where(coincide, 1, squares).sqrt()) * scale).to(x1.dtype)


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`."""
    check_floats("renorm", input)
    dim = existing_dim("renorm", dim, input._array)
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            f"renorm: cannot limit the {p}-norms of shape {list(input.shape)} to {maxnorm}"
        )
    others = tuple(d for d in range(input.ndim) if d != dim)
    units, scales = shrunk(input, others)
    norms = units.norm(p, others, True)
    is_long = norms * scales > maxnorm
    return where(is_long, units / where(is_long, norms, 1) * maxnorm, input).to(input.dtype)
