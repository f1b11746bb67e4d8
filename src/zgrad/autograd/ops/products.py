"""Matrix products."""

from math import prod
from typing import cast

from zgrad.autograd.compressed_tensor import CompressedTensor
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.activations import RULES
from zgrad.autograd.ops.checks import (
    array_of,
    array_or_none,
    broadcasts_to,
    check_choice,
    check_floats,
    check_same_dtype,
    common_shape,
)
from zgrad.autograd.ops.precision import as_factor, lowered
from zgrad.autograd.ops.promotion import reject_bool, sparse_among
from zgrad.autograd.tape import Grads, Output, Wanted, needed_by, record, record_joint, wrap_all
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends import kernels
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.context import context
from zgrad.backends.dtypes import HALVES, DType, bfloat16, float32
from zgrad.backends.storage import Array, Shape, broadcast_view, empty

Weight = Tensor | CompressedMatrix
Matrix = Array | CompressedMatrix


def _mismatch(op: str, a: Tensor, b: Tensor, expectation: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: cannot multiply shapes {list(a.shape)} and {list(b.shape)}; {expectation}"
    )


def _as_rows(input: Tensor) -> Tensor:
    """(..., width) as a matrix, so that a batch makes one large product."""
    *batch, width = input._array.shape
    return input if len(batch) == 1 else input.reshape(prod(batch), width)


def _from_rows(rows: Tensor, like: Tensor) -> Tensor:
    return rows if like.ndim == 2 else rows.view(*like._array.shape[:-1], rows._array.shape[1])


def _operand(tensor: Tensor | None, shape: Shape, grad: Tensor) -> Array:
    """A saved operand; or, if only its shape is needed so that it was not saved, a stand-in."""
    return broadcast_view(empty((), grad._array.dtype), shape) if tensor is None else tensor._array


def held(weight: Tensor) -> Weight:
    """What an op saves of a weight."""
    return weight._matrix if isinstance(weight, CompressedTensor) else weight


def as_tensor(weight: Weight) -> Tensor:
    return weight if isinstance(weight, Tensor) else CompressedTensor(weight)


def matrix_of(weight: Weight) -> Matrix:
    weight = held(weight) if isinstance(weight, Tensor) else weight
    return weight._array if isinstance(weight, Tensor) else weight


def linear_product(x: Array, weight: Matrix, bias: Array | None = None) -> Array:
    """`x @ weight.T + bias`, in the dtype of `x`."""
    if isinstance(weight, CompressedMatrix):
        return weight.T.multiplying(x, bias)
    return kernels.linear(x, weight, bias)


def gradient_product(grad: Array, factor: Matrix, dtype: DType | None = None) -> Array:
    """`grad @ factor` as a kernel of backward, which an accelerator scales if it takes it.

    `dtype` may ask for a result that is wider than `grad`.
    """
    if isinstance(factor, CompressedMatrix):
        return factor.multiplying(grad)
    number = empty((), grad.dtype if dtype is None else dtype._numpy)
    stand_in = broadcast_view(number, (len(grad), factor.shape[1]))
    return cast(Array, kernels.grad_matmul(grad, stand_in, factor.T, True, False)[0])


def check_factors(op: str, input: Tensor, *weights: Tensor | None) -> None:
    """They must have one dtype; but under autocast, a bfloat16 input takes float32 weights."""
    if context.autocast and getattr(input, "dtype", None) is bfloat16:
        weights = tuple(w for w in weights if getattr(w, "dtype", None) is not float32)
    check_same_dtype(op, input, *weights)


def _product(op: str, a: Tensor, b: Tensor) -> Tensor:
    if context.autocast and op not in ("dot", "vdot"):
        a, b = lowered(a), as_factor(b)
    check_factors(op, a, b)
    reject_bool(op, a)
    left, right = a._array.shape, b._array.shape
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise _mismatch(op, a, b, "their inner sizes must agree")
    if len(right) == 1:
        return _product(op, a, b.unsqueeze(1)).squeeze(-1)
    if len(right) == 2 and len(left) != 2:
        return _from_rows(_product(op, _as_rows(a), b), a)
    if len(left) == 1:
        return _product(op, a.unsqueeze(0), b).squeeze(-2)
    try:
        common_shape(op, left[:-2], right[:-2])
    except RuntimeError:
        raise _mismatch(op, a, b, "their batch sizes must broadcast") from None
    saved = needed_by(b, a), needed_by(a, b), left, right
    return record_joint(op, kernels.matmul(a._array, b._array), _matmul_backward, (a, b), *saved)


def _matmul_backward(
    grad: Tensor, wanted: Wanted, a: Tensor, b: Tensor, a_shape: Shape, b_shape: Shape
) -> Grads:
    if grad_mode.enabled:
        grad_a = grad @ b.mT.to(grad.dtype) if wanted[0] else None
        return grad_a, a.mT @ grad if wanted[1] else None
    operands = _operand(a, a_shape, grad), _operand(b, b_shape, grad)
    return wrap_all(kernels.grad_matmul(grad._array, *operands, wanted[0], wanted[1]))


def matmul(input: Tensor, other: Tensor) -> Tensor:
    """(..., m, k) @ (..., k, n) -> (..., m, n). Batches broadcast, and either may be a vector."""
    if (sparse := sparse_among(input, other)) is not None:
        return sparse._product("matmul", input, other)  # type: ignore[no-any-return]
    return _product("matmul", input, other)


def _check_ranks(op: str, a: Tensor, b: Tensor, ndim: int, expectation: str) -> None:
    if (
        array_of(op, a).ndim != ndim
        or array_of(op, b).ndim != ndim
        or b.ndim != ndim
        or a.shape[:-2] != b.shape[:-2]
    ):
        raise _mismatch(op, a, b, expectation)


def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> (m, n)"""
    if (sparse := sparse_among(input, mat2)) is not None:
        return sparse._product("mm", input, mat2)  # type: ignore[no-any-return]
    _check_ranks("mm", input, mat2, 2, "both must be matrices")
    return _product("mm", input, mat2)


def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """(batch, m, k) @ (batch, k, n) -> (batch, m, n)"""
    _check_ranks("bmm", input, mat2, 3, "both must be batches of as many matrices")
    return _product("bmm", input, mat2)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """(k) @ (k) -> ()"""
    check_same_dtype("dot", input, tensor)
    _check_ranks("dot", input, tensor, 1, "both must be vectors")
    return _product("dot", input, tensor)


def vdot(input: Tensor, other: Tensor) -> Tensor:
    """`dot`, with the conjugate of `input`."""
    check_same_dtype("vdot", input, other)
    _check_ranks("vdot", input, other, 1, "both must be vectors")
    return _product("vdot", input.conj(), other)


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """(m), (n) -> (m, n)"""
    if array_of("outer", input).ndim != 1 or array_of("outer", vec2).ndim != 1:
        raise _mismatch("outer", input, vec2, "both must be vectors")
    return input.unsqueeze(1) * vec2


def _check_linear(op: str, input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the kernel applies: PyTorch also allows a vector weight, and a bias to broadcast."""
    check_factors(op, input, weight, bias)
    reject_bool(op, input)
    shape, weight_shape = input._array.shape, weight._array.shape
    if len(weight_shape) not in (1, 2) or shape[-1:] != weight_shape[-1:]:
        raise RuntimeError(
            f"{op}: an input of shape {list(shape)} does not fit a weight of shape"
            f" {list(weight_shape)}, which must be (out_features, in_features)"
        )
    outputs = weight_shape[:-1]
    if bias is None or bias._array.shape == outputs:
        return bool(outputs)
    if not broadcasts_to(bias._array.shape, shape[:-1] + outputs):
        raise RuntimeError(
            f"{op}: a bias of shape {list(bias.shape)} does not fit a weight of shape"
            f" {list(weight_shape)}"
        )
    return False


def _record_linear(result: Array, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    saved = needed_by(weight, x), needed_by(x, weight), weight._array
    return record_joint("linear", result, _linear_backward, (x, weight, bias), *saved)


def _linear_backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: Tensor, layout: Array
) -> Grads:
    # The engine sums the bias's gradient over the rows.
    if grad_mode.enabled:
        grad_x = grad @ weight.to(grad.dtype) if wanted[0] else None
        return grad_x, grad.mT @ x if wanted[1] else None, grad
    # `layout` is the weight's array, whose values are read only if the weight was saved too.
    a, b = _operand(x, (len(grad._array), layout.shape[1]), grad), layout.T
    grad_a, grad_b = kernels.grad_matmul(grad._array, a, b, wanted[0], wanted[1])
    return *wrap_all((grad_a, None if grad_b is None else grad_b.T)), grad


def _compressed_linear(input: Tensor, weight: CompressedMatrix, bias: Tensor | None) -> Tensor:
    shape, (outputs, inputs) = array_of("linear", input).shape, weight.shape
    fits = shape[-1:] == (inputs,) and input.dtype in (float32, *HALVES)
    if not fits or (bias is not None and array_of("linear", bias).shape != (outputs,)):
        raise RuntimeError(
            f"linear: a compressed weight of shape {[outputs, inputs]} needs float32 or half"
            f" precision (..., {inputs}), and any bias to be ({outputs}); got {describe(input)}"
            + ("" if bias is None else f" and {describe(bias)}")
        )
    x = _as_rows(input)
    result = linear_product(x._array, weight, array_or_none(bias))
    return _from_rows(
        record_joint("linear", result, _compressed_backward, (x, bias), weight), input
    )


def _compressed_backward(grad: Tensor, wanted: Wanted, weight: CompressedMatrix) -> Grads:
    return _compressed_linear(grad, weight.T, None) if wanted[0] else None, grad


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`: (..., inputs), (outputs, inputs), (outputs) -> (..., outputs)."""
    if isinstance(weight, CompressedTensor):
        return _compressed_linear(lowered(input), weight._matrix, bias)
    if context.autocast:
        input, weight, bias = lowered(input), as_factor(weight), as_factor(bias)
    if not _check_linear("linear", input, weight, bias):
        product = _product("linear", input, weight.t())
        return product if bias is None else product + lowered(bias)
    x = _as_rows(input)
    result = kernels.linear(x._array, weight._array, array_or_none(bias))
    return _from_rows(_record_linear(result, x, weight, bias), input)


def linear_activation(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: str
) -> Tensor:
    """`linear`, then "relu", "sigmoid", "tanh", "silu", "gelu" or "gelu_tanh", in one kernel."""
    if context.autocast:
        input, weight, bias = lowered(input), as_factor(weight), as_factor(bias)
    if not _check_linear("linear_activation", input, weight, bias):
        raise RuntimeError(
            "linear_activation: expected a matrix weight, and a bias for each row of it"
        )
    check_floats("linear_activation", input)
    check_choice("linear_activation", "activation", activation, list(RULES))
    x = _as_rows(input)
    result, before = kernels.linear_activation(
        x._array, weight._array, array_or_none(bias), activation
    )
    product = _record_linear(before, x, weight, bias)
    rule, saves = RULES[activation]
    saved = product if saves == "input" else Output(result)
    return _from_rows(record(activation, result, rule, product, saved), input)
