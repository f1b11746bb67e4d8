"""A linear layer plus a low-rank update, whose thin products add into the large one's result."""

from collections.abc import Callable
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.int8_matrix import Rounding
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record_joint, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import as_factor, autocast_like, lowered
from zgrad.ops.checks import array_or_none, check_floats
from zgrad.ops.composition import differentiate
from zgrad.ops.linalg.products import as_rows, check_factors
from zgrad.ops.nn import linear_weights, remaking
from zgrad.ops.nn.dropout import dropout as dropped
from zgrad.ops.nn.linear import linear


def low_rank_linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    down: Tensor,
    up: Tensor,
    scale: float,
    dropout: float = 0.0,
) -> Tensor:
    """`linear(input, weight + scale * up @ down, bias)`, without forming that sum.

    `down` is (rank, inputs) and `up` is (outputs, rank). `dropout` is of the update's input alone.
    """
    if context.autocast:
        input, bias, down, up = lowered(input), as_factor(bias), as_factor(down), as_factor(up)
        weight = weight if weight.is_compressed else as_factor(weight)
    op = "low_rank_linear"
    check_floats(op, input)
    check_factors(op, input, None if weight.is_compressed else weight, bias, down, up)
    fits = input._array.shape[-1:] == weight.shape[1:]
    if dropout or not fits or recorded_parents((weight, bias)):  # the rare cases
        return _composed(input, down, up, weight, bias, scale, dropout)
    x = _rows(input)
    rounding = Rounding.of(x, *weight.shape)
    matrix = linear_weights.matrix_of(weight, rounding)
    result = linear_weights.linear_product(x, matrix, array_or_none(bias))
    low = kernels.linear(x, down._array, None)
    kernels.mul_(low, scale)
    kernels.add_matmul_(result, low, up._array.T)
    # Beside a base of codes, activations are most of the memory.
    recipe = remaking.recipe_for(input) if rounding else remaking.itself(input)
    saved = down, up, linear_weights.held(weight), rounding, low, scale, *recipe
    result = result.reshape(*input._array.shape[:-1], result.shape[1])
    return record_joint(op, result, _backward, (input, down, up), *saved)


def _rows(x: Tensor) -> Array:
    """A view on the tape would cost as much Python as the op itself."""
    array = x._array
    if array.size and array.flags.c_contiguous:
        return array.reshape(-1, array.shape[-1])
    return as_rows(x.detach())._array


def _composed(
    x: Tensor,
    down: Tensor,
    up: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    scale: float,
    p: float = 0.0,
) -> Tensor:
    low = linear(dropped(x, p), down) * scale
    return linear(x, weight, bias) + linear(low, up)


def _backward(
    grad: Tensor,
    wanted: Wanted,
    down: Tensor,
    up: Tensor,
    weight: linear_weights.Weight,
    rounding: Rounding | None,
    low: Array,
    scale: float,
    remake: Callable[..., Tensor],
    *ingredients: Any,
) -> Grads:
    x = remake(*ingredients)
    if grad_mode.enabled:
        with autocast_like(x):
            options = linear_weights.as_tensor(weight), None, scale
            return differentiate(_composed, grad, wanted, (x, down, up), *options)
    grad_rows = _rows(grad)
    grad_low = linear_weights.gradient_product(grad_rows, up._array)
    kernels.mul_(grad_low, scale)
    grad_x = None
    if wanted[0]:
        matrix = linear_weights.matrix_of(weight, rounding)
        grad_x = linear_weights.gradient_product(grad_rows, matrix)
        kernels.add_matmul_(grad_x, grad_low, down._array)
        grad_x = grad_x.reshape(x._array.shape)
    grad_down = (
        linear_weights.gradient_product(grad_low.T, _rows(x), down.dtype) if wanted[1] else None
    )
    grad_up = linear_weights.gradient_product(grad_rows.T, low, up.dtype) if wanted[2] else None
    return wrap_all([grad_x, grad_down, grad_up])
