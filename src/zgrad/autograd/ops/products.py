"""Matrix products."""

from math import prod
from typing import Any

import numpy as np

from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.checks import array_of, check_same_dtype, common_shape
from zgrad.autograd.ops.precision import as_factor, lowered
from zgrad.autograd.ops.promotion import are_floats_alike, reject_bool, sparse_among
from zgrad.autograd.tape import Grads, Wanted, needed_by, record_joint, wrap_all
from zgrad.autograd.tensor import Tensor
from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import bfloat16, float16, float32
from zgrad.backends.storage import Array, Shape, broadcast_view, empty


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
    """(..., m, k) @ (..., k, n) -> (..., m, n). Batches broadcast, and either may be a vector."""
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._product("matmul", input, other)  # type: ignore[no-any-return]
    return checked_product("matmul", input, other)


def _check_ranks(op: str, a: Tensor, b: Tensor, ndim: int, expectation: str) -> None:
    if array_of(op, a).ndim != ndim or array_of(op, b).ndim != ndim or a.shape[:-2] != b.shape[:-2]:
        raise _mismatch(op, a, b, expectation)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> (m, n)"""
    if (sparse := sparse_among(input, mat2)) is not None:
        return sparse._product("mm", input, mat2)  # type: ignore[no-any-return]
    _check_ranks("mm", input, mat2, 2, "both must be matrices")
    return checked_product("mm", input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """(batch, m, k) @ (batch, k, n) -> (batch, m, n)"""
    _check_ranks("bmm", input, mat2, 3, "both must be batches of as many matrices")
    return checked_product("bmm", input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """(k) @ (k) -> ()"""
    check_same_dtype("dot", input, tensor)
    _check_ranks("dot", input, tensor, 1, "both must be vectors")
    return checked_product("dot", input, tensor)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the conjugate of `input`."""
    check_same_dtype("vdot", input, other)
    _check_ranks("vdot", input, other, 1, "both must be vectors")
    return checked_product("vdot", input.conj(), other)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """(m), (n) -> (m, n)"""
    _check_ranks("outer", input, vec2, 1, "both must be vectors")
    return input.unsqueeze(1) * vec2
