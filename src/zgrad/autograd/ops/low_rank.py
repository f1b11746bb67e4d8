"""A linear layer plus a low-rank update, whose thin products add into the large one's result."""

from zgrad.autograd.engine import differentiate
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.checks import array_or_none, check_floats
from zgrad.autograd.ops.products import gradient_product, linear
from zgrad.autograd.tape import Grads, Wanted, record_joint, recorded_parents, wrap_all
from zgrad.autograd.tensor import Tensor
from zgrad.backends import kernels
from zgrad.backends.storage import Array


def low_rank_linear(
    input: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor, scale: float
) -> Tensor:
    """`linear(input, weight + scale * up @ down, bias)`, without forming that sum.

    `down` is (rank, inputs) and `up` is (outputs, rank).
    """
    check_floats("low_rank_linear", input, weight, bias, down, up)
    fits = input._array.shape[-1:] == weight._array.shape[1:]
    if not fits or recorded_parents((weight, bias)):  # a base that learns too is the rare case
        return _composed(input, down, up, weight, bias, scale)
    x = input.reshape(-1, weight.size(1))
    result = kernels.linear(x._array, weight._array, array_or_none(bias))
    low = kernels.linear(x._array, down._array, None)
    kernels.mul_(low, scale)
    kernels.add_matmul_(result, low, up._array.T)
    saved = x, down, up, weight, low, scale
    rows = record_joint("low_rank_linear", result, _backward, (x, down, up), *saved)
    return rows.view(*input._array.shape[:-1], len(weight))


def _composed(
    x: Tensor, down: Tensor, up: Tensor, weight: Tensor, bias: Tensor | None, scale: float
) -> Tensor:
    return linear(x, weight, bias) + linear(linear(x, down) * scale, up)


def _backward(
    grad: Tensor,
    wanted: Wanted,
    x: Tensor,
    down: Tensor,
    up: Tensor,
    weight: Tensor,
    low: Array,
    scale: float,
) -> Grads:
    if grad_mode.enabled:
        return differentiate(_composed, grad, wanted, (x, down, up), weight, None, scale)
    grad_low = gradient_product(grad._array, up._array)
    kernels.mul_(grad_low, scale)
    grad_x = None
    if wanted[0]:
        grad_x = gradient_product(grad._array, weight._array)
        kernels.add_matmul_(grad_x, grad_low, down._array)
    grad_down = gradient_product(grad_low.T, x._array) if wanted[1] else None
    grad_up = gradient_product(grad._array.T, low) if wanted[2] else None
    return wrap_all([grad_x, grad_down, grad_up])
