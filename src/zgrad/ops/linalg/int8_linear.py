"""The product that `linear` and `matmul` become under autocast to int8.

Its gradients are those of the exact product, each computed in integers too.
"""

from zgrad.backends.int8_matrix import Int8Matrix, Rounding, weight_gradient
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, needed_by, record_joint, wrap_all
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_or_none


def int8_linear(
    op: str, x: Tensor, weight: Tensor, bias: Tensor | None, rounding: Rounding
) -> Tensor:
    """(rows, inputs), (outputs, inputs), (outputs) -> (rows, outputs)"""
    result = Int8Matrix(weight._array.T, rounding).multiplying(x._array, array_or_none(bias))
    is_by_columns = weight._array.strides[0] < weight._array.strides[1]
    saved = needed_by(weight, x), needed_by(x, weight), rounding, is_by_columns
    return record_joint(op, result, _backward, (x, weight, bias), *saved)


def _backward(
    grad: Tensor, wanted: Wanted, x: Tensor, weight: Tensor, rounding: Rounding, by_columns: bool
) -> Grads:
    # The engine sums the bias's gradient over the rows.
    if grad_mode.enabled:
        return grad @ weight if wanted[0] else None, grad.mT @ x if wanted[1] else None, grad
    grad_x = Int8Matrix(weight._array, rounding).multiplying(grad._array) if wanted[0] else None
    grad_weight = None
    if wanted[1] and by_columns:  # laid out as the weight is, so that it needs no copy
        grad_weight = weight_gradient(x._array, grad._array).T
    elif wanted[1]:
        grad_weight = weight_gradient(grad._array, x._array)
    return *wrap_all((grad_x, grad_weight)), grad
