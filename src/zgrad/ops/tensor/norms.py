"""Norms of vectors, scaled so that no power overflows."""

import math

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Shape
from zgrad.core.tape import Output, record
from zgrad.core.tensor import Tensor
from zgrad.ops.casts import cast
from zgrad.ops.checks import check_dtype, check_floats, check_inexact
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import Dims, existing_dim, numpy_keywords
from zgrad.ops.tensor import reductions
from zgrad.ops.tensor.elementwise.comparison import where


def squared_sizes(input: Tensor) -> Tensor:
    return input.real**2 + input.imag**2 if input.is_complex() else input**2


def root_of_powers(op: str, x: Tensor, order: float, axes: Shape, divisor: float = 1) -> Tensor:
    """`(sum(|x| ** order) / divisor) ** (1 / order)`, scaled so that the powers stay in range."""
    if (order, divisor, len(axes)) == (2, 1, x.ndim) and not x.is_complex():  # a kernel's one pass
        root = kernels.grad_norm(x._array).reshape((1,) * x.ndim)
        return record(op, root, _root_backward, x, x, Output(root), order, divisor)
    if order == 2 or not reductions.reduced_count(x, axes):
        scale = reductions.magnitude(x, axes)
        powers = squared_sizes(x.detach() / scale)
    else:
        sizes = x.detach().abs()
        scale = (reductions.amax if order > 0 else reductions.amin)(sizes, axes, True)
        scale = where((scale > 0) & (scale < math.inf), scale, 1)
        powers = (sizes / scale) ** order
    root = (reductions.sum_over(powers, axes, True, divisor) ** (1 / order) * scale)._array
    return record(op, root, _root_backward, x, x, Output(root), order, divisor)


def _root_backward(grad: Tensor, x: Tensor, root: Tensor, order: float, divisor: float) -> Tensor:
    """Zero where the root is."""
    ratio = x.conj() / where(root == 0, math.inf, root)
    if order != 2:
        ratio = ratio.sgn() * where(ratio == 0, 1, ratio.abs()) ** (order - 1)
    return grad / divisor * ratio


@numpy_keywords
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The p-norm of the elements, taken as a vector. "fro" means 2."""
    order = 2 if p is None or p == "fro" else p
    if isinstance(order, str):
        raise ValueError(f"norm: p must be a number or 'fro', got {p!r}; see linalg.matrix_norm")
    return p_norm("norm", norm_operand("norm", input, dtype), order, dim, keepdim)


def norm_operand(op: str, input: Tensor, dtype: DType | None) -> Tensor:
    """`input` in the dtype that its norm is to be computed in."""
    check_inexact(op, input)
    if dtype is None:
        return input
    is_wider = dtypes.promote_types(input.dtype, check_dtype(op, dtype)) is dtype
    if not is_wider or dtype.is_complex != input.is_complex():
        raise RuntimeError(f"{op}: dtype must be {input.dtype} or wider, got {dtype}")
    return cast(input, dtype)


def p_norm(op: str, input: Tensor, order: float | str, dim: Dims, keepdim: bool) -> Tensor:
    if isinstance(order, str):
        raise ValueError(f"{op}: the order of a vector's norm is a number, got {order!r}")
    axes, wide = reductions.reduced_axes(op, input, dim), widened(input)
    if order < 0 or order == math.inf:
        reductions.check_not_empty(op, input, axes)
    if math.isinf(order):
        result = (reductions.amax if order > 0 else reductions.amin)(wide.abs(), axes, keepdim)
    elif order == 0:
        result = reductions.sum(where(wide.isnan(), 1, wide.abs().sign()), axes, keepdim)
    elif order == 1:
        result = reductions.sum(wide.abs(), axes, keepdim)
    else:
        return reductions.finished(root_of_powers(op, wide, order, axes), input, axes, keepdim)
    return cast(result, input.dtype.to_real())


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scale down each slice along `dim` whose p-norm is above `maxnorm`."""
    check_floats("renorm", input)
    dim = existing_dim("renorm", dim, input._array)
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            f"renorm: cannot limit the {p}-norms of shape {list(input.shape)} to {maxnorm}"
        )
    others = tuple(d for d in range(input.ndim) if d != dim)
    units, scales = reductions.shrunk(input, others)
    norms = units.norm(p, others, True)
    is_long = norms * scales > maxnorm
    return where(is_long, units / where(is_long, norms, 1) * maxnorm, input).to(input.dtype)
