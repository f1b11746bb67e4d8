"""Matrix products."""

import functools
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import bfloat16, float16, float32
from zgrad.backends.int8_matrix import Rounding
from zgrad.backends.storage import Array, Shape, broadcast_view, empty
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, needed_by, record_joint, wrap_all
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import as_factor, autocast_low, autocast_off, lowered
from zgrad.ops.checks import array_of, check_same_dtype
from zgrad.ops.linalg.contraction import tensordot
from zgrad.ops.linalg.int8_linear import int8_linear
from zgrad.ops.promotion import are_floats_alike, reject_bool, rounded_once, sparse_among
from zgrad.ops.shapes import check_broadcasts_to, common_shape


def _mismatch(op: str, a: Tensor, b: Tensor, expectation: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: cannot multiply shapes {list(a.shape)} and {list(b.shape)}; {expectation}"
    )


def as_rows(input: Tensor) -> Tensor:
    """(..., width) as a matrix, so that a batch makes one large product."""
    *batch, width = input._array.shape
    return input if len(batch) == 1 else input.reshape(prod(batch), width)


def from_rows(rows: Tensor, like: Tensor) -> Tensor:
    return rows if like.ndim == 2 else rows.view(*like._array.shape[:-1], rows._array.shape[1])


def operand_or_blank(saved: Tensor | None, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """For `grad_matmul`, which takes only the shape and dtype of an operand that was not saved."""
    return broadcast_view(empty((), dtype), shape) if saved is None else saved._array


def check_factors(op: str, input: Tensor, *weights: Tensor | None) -> None:
    """They must have one dtype; but under autocast, a bfloat16 input takes float32 weights."""
    if context.autocast and getattr(input, "dtype", None) is bfloat16:
        weights = tuple(w for w in weights if getattr(w, "dtype", None) is not float32)
    check_same_dtype(op, input, *weights)


def checked_product(op: str, a: Tensor, b: Tensor) -> Tensor:
    if context.autocast and op not in ("dot", "vdot"):
        a, b = lowered(a), as_factor(b)
    if not are_floats_alike(a, b):
        check_factors(op, a, b)
        reject_bool(op, a)
    left, right = a._array.shape, b._array.shape
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        if not left or not right or left[-1] != right[-min(len(right), 2)]:
            raise _mismatch(op, a, b, "their inner sizes must agree")
        if len(right) == 1:
            return checked_product(op, a, b.unsqueeze(1)).squeeze(-1)
        if len(right) == 2:
            return from_rows(checked_product(op, as_rows(a), b), a)
        if len(left) == 1:
            return checked_product(op, a.unsqueeze(0), b).squeeze(-2)
        try:
            common_shape(op, left[:-2], right[:-2])
        except RuntimeError:
            raise _mismatch(op, a, b, "their batch sizes must broadcast") from None
    elif rounding := Rounding.of(a._array, *left, *right):
        return int8_linear(op, a, b.t(), None, rounding)
    saved = needed_by(b, a), needed_by(a, b), left, right
    return record_joint(op, kernels.matmul(a._array, b._array), _matmul_backward, (a, b), *saved)


def _matmul_backward(
    grad: Tensor, wanted: Wanted, a: Tensor, b: Tensor, a_shape: Shape, b_shape: Shape
) -> Grads:
    if a_shape[:-2] != b_shape[:-2] and grad.dtype is float16:
        grad = grad.float()  # one batch's share may overflow although the engine's sum does not
    if grad_mode.enabled:
        grad_a = grad @ b.mT.to(grad.dtype) if wanted[0] else None
        return grad_a, a.mT.to(grad.dtype) @ grad if wanted[1] else None
    dtype = grad._array.dtype
    operands = operand_or_blank(a, a_shape, dtype), operand_or_blank(b, b_shape, dtype)
    return wrap_all(kernels.grad_matmul(grad._array, *operands, wanted[0], wanted[1]))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """Multiply matrices, or batches of them, as the `@` operator does.

    A vector on the left counts as one row, and a vector on the right as one column. The result then
    lacks that dimension.

    Args:
        input: A tensor of shape (..., m, k) or (k,).
        other: A tensor of shape (..., k, n) or (k,), in the same dtype.

    Returns:
        A tensor of shape (..., m, n). The leading dimensions broadcast.

    Example:
        >>> zgrad.tensor([[1.0, 2.0], [3.0, 4.0]]) @ zgrad.tensor([10.0, 1.0])
        tensor([12., 34.])
        >>> zgrad.matmul(zgrad.ones(5, 2, 3), zgrad.ones(3, 4)).shape
        zgrad.Size([5, 2, 4])
    """
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._product("matmul", input, other)  # type: ignore[no-any-return]
    return checked_product("matmul", input, other)


def check_ranks(op: str, a: Tensor, b: Tensor, ndim: int, expectation: str) -> None:
    if array_of(op, a).ndim != ndim or array_of(op, b).ndim != ndim or a.shape[:-2] != b.shape[:-2]:
        raise _mismatch(op, a, b, expectation)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> (m, n)"""
    if (sparse := sparse_among(input, mat2)) is not None:
        return sparse._product("mm", input, mat2)  # type: ignore[no-any-return]
    check_ranks("mm", input, mat2, 2, "both must be matrices")
    return checked_product("mm", input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two batches of matrices, pair by pair. Unlike `matmul`, it does not broadcast.

    Args:
        input: A tensor of shape (batch, m, k).
        mat2: A tensor of shape (batch, k, n), in the same dtype.

    Returns:
        A tensor of shape (batch, m, n).

    Example:
        >>> zgrad.bmm(zgrad.ones(5, 2, 3), zgrad.ones(5, 3, 4)).shape
        zgrad.Size([5, 2, 4])
    """
    check_ranks("bmm", input, mat2, 3, "both must be batches of as many matrices")
    return checked_product("bmm", input, mat2)


def misfit(op: str, a: Tensor, b: Tensor, expected: str) -> RuntimeError:
    return RuntimeError(f"{op}: expected {expected}, got {list(a.shape)} and {list(b.shape)}")


def _product_shape(op: str, a: Tensor, b: Tensor, ranks: tuple[int, int], expected: str) -> Shape:
    check_same_dtype(op, a, b)
    lead = ranks[0] - 2
    if (a.ndim, b.ndim) != ranks or a.shape[:lead] + a.shape[-1:] != b.shape[: lead + 1]:
        raise misfit(op, a, b, expected)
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
        raise misfit("addr", vec1, vec2, "two vectors")
    shape = len(vec1), len(vec2)
    return _plus_product("addr", (input, vec1, vec2), shape, Tensor.outer, beta, alpha)
