"""Products of vectors, and their distances."""

from zgrad.backends.context import context
from zgrad.backends.dtypes import float64
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_choice, check_floats, check_inexact, check_same_dtype
from zgrad.ops.linalg.contraction import tensordot
from zgrad.ops.linalg.products import check_ranks, checked_product, misfit
from zgrad.ops.promotion import rounded_once, widened
from zgrad.ops.shapes import common_shape, existing_dim
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import stack
from zgrad.ops.tensor.reductions import magnitude


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """(k) @ (k) -> ()"""
    check_same_dtype("dot", input, tensor)
    check_ranks("dot", input, tensor, 1, "both must be vectors")
    return checked_product("dot", input, tensor)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the conjugate of `input`."""
    check_same_dtype("vdot", input, other)
    check_ranks("vdot", input, other, 1, "both must be vectors")
    return checked_product("vdot", input.conj(), other)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """(m), (n) -> (m, n)"""
    check_ranks("outer", input, vec2, 1, "both must be vectors")
    return input.unsqueeze(1) * vec2


_MANY_POINTS = 25  # above which `cdist` prefers a matmul, as PyTorch does


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimensions: (*a, k), (*b, k) -> (*a, *b). A 0-d one scales."""
    if not min(array_of("inner", x).ndim for x in (input, other)):
        return input * other
    if not context.autocast:
        check_same_dtype("inner", input, other)
    if input.size(-1) != other.size(-1):
        raise misfit("inner", input, other, "the same last size")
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
        raise misfit("cross", input, other, f"as many dimensions, and size 3 in dim {dim}")

    def product(left: Tensor, right: Tensor) -> Tensor:
        a, b = left.unbind(dim), right.unbind(dim)
        parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
        return stack(parts, dim).to(input.dtype)

    result = product(widened(input), widened(other))
    if not input.is_floating_point() or input.dtype is float64:
        return result
    # Two products may overflow although their difference fits.
    return result.where(result.isfinite(), product(input.double(), other.double()))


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
        raise misfit("cdist", x1, x2, f"(..., m, k) and (..., n, k), and a p ({p}) from 0 up")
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
