"""Linear layers."""

from zgrad.backends import dispatch, kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import HALVES, float32
from zgrad.backends.int8_matrix import FrozenMatrix, Rounding
from zgrad.backends.storage import Array
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Output, Wanted, needed_by, record, record_joint, wrap_all
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import as_factor, lowered
from zgrad.ops.checks import array_of, array_or_none, check_choice, check_floats
from zgrad.ops.linalg import products
from zgrad.ops.linalg.int8_linear import int8_linear
from zgrad.ops.nn.activations import RULES
from zgrad.ops.nn.linear_weights import linear_product, matrix_of
from zgrad.ops.promotion import reject_bool
from zgrad.ops.shapes import broadcasts_to


def _check_linear(op: str, input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the kernel applies: PyTorch also allows a vector weight, and a bias to broadcast."""
    products.check_factors(op, input, weight, bias)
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
    a = products.operand_or_blank(x, (len(grad._array), layout.shape[1]), grad._array.dtype)
    grad_a, grad_b = kernels.grad_matmul(grad._array, a, layout.T, wanted[0], wanted[1])
    return *wrap_all((grad_a, None if grad_b is None else grad_b.T)), grad


def _compressed_linear(
    input: Tensor, weight: FrozenMatrix, bias: Tensor | None, rounding: Rounding | None
) -> Tensor:
    shape, (outputs, inputs) = array_of("linear", input).shape, weight.shape
    fits = shape[-1:] == (inputs,) and input.dtype in (float32, *HALVES)
    if not fits or (bias is not None and array_of("linear", bias).shape != (outputs,)):
        raise RuntimeError(
            f"linear: a compressed weight of shape {[outputs, inputs]} needs float32 or half"
            f" precision (..., {inputs}), and any bias to be ({outputs}); got {describe(input)}"
            + ("" if bias is None else f" and {describe(bias)}")
        )
    x = products.as_rows(input)
    result = linear_product(x._array, matrix_of(weight, rounding), array_or_none(bias))
    rows = record_joint("linear", result, _compressed_backward, (x, bias), weight, rounding)
    return products.from_rows(rows, input)


def _compressed_backward(
    grad: Tensor, wanted: Wanted, weight: FrozenMatrix, rounding: Rounding | None
) -> Grads:
    return _compressed_linear(grad, weight.T, None, rounding) if wanted[0] else None, grad


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `input @ weight.T + bias`.

    Args:
        input: A tensor of shape (..., inputs).
        weight: A matrix of shape (outputs, inputs).
        bias: A vector of shape (outputs,), or None.

    Returns:
        A tensor of shape (..., outputs).

    Example:
        >>> weight = zgrad.tensor([[1.0, 1.0], [1.0, -1.0]])
        >>> F.linear(zgrad.tensor([[5.0, 3.0]]), weight, zgrad.tensor([100.0, 0.0]))
        tensor([[108.,   2.]])
    """
    if isinstance(weight, CompressedTensor):
        input = lowered(input)
        rounding = Rounding.of(array_of("linear", input), *weight.shape)
        return _compressed_linear(input, weight._matrix, bias, rounding)
    if context.autocast:
        input, weight, bias = lowered(input), as_factor(weight), as_factor(bias)
    if not _check_linear("linear", input, weight, bias):
        product = products.checked_product("linear", input, weight.t())
        return product if bias is None else product + lowered(bias)
    x = products.as_rows(input)
    if rounding := Rounding.of(x._array, *weight._array.shape):
        return products.from_rows(int8_linear("linear", x, weight, bias, rounding), input)
    result = kernels.linear(x._array, weight._array, array_or_none(bias))
    return products.from_rows(_record_linear(result, x, weight, bias), input)


def linear_activation(
    input: Tensor, weight: Tensor, bias: Tensor | None = None, *, activation: str
) -> Tensor:
    """Apply `linear` and then an activation, in one kernel.

    Args:
        input: Floats of shape (..., inputs).
        weight: A matrix of shape (outputs, inputs).
        bias: A vector of shape (outputs,), or None.
        activation: One of "relu", "sigmoid", "tanh", "silu", "gelu" and "gelu_tanh".

    Returns:
        A tensor of shape (..., outputs).

    Example:
        >>> weight = zgrad.tensor([[1.0, 1.0], [1.0, -1.0]])
        >>> F.linear_activation(zgrad.tensor([[1.0, 2.0]]), weight, activation="relu")
        tensor([[3., 0.]])
    """
    if context.autocast:
        input, weight, bias = lowered(input), as_factor(weight), as_factor(bias)
    if not _check_linear("linear_activation", input, weight, bias):
        raise RuntimeError(
            "linear_activation: expected a matrix weight, and a bias for each row of it"
        )
    check_floats("linear_activation", input)
    check_choice("linear_activation", "activation", activation, list(RULES))
    x = products.as_rows(input)
    if rounding := Rounding.of(x._array, *weight._array.shape):
        product = int8_linear("linear", x, weight, bias, rounding)
        result = dispatch.registry[activation](product._array)
    else:
        result, before = kernels.linear_activation(
            x._array, weight._array, array_or_none(bias), activation
        )
        product = _record_linear(before, x, weight, bias)
    rule, saves = RULES[activation]
    saved = product if saves == "input" else Output(result)
    return products.from_rows(record(activation, result, rule, product, saved), input)
