"""The optimizer's step."""

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.reductions import length
from zgrad.backends.storage import Array


def _grad_norm_flops(*grads: Array) -> int:
    """2 * elements"""
    return 2 * sum(grad.size for grad in grads)


@kernel("optimizer", 1, _grad_norm_flops, stays_wide=True)
def grad_norm(*grads: Array) -> Array:
    """The Euclidean norm of all the elements together."""
    return np.asarray(np.hypot.reduce([length(grad.ravel(), (0,))[0] for grad in grads]))


@kernel("optimizer", 6, per_element(14), writes=4)
def adamw_step(
    parameter: Array,
    average: Array,
    square_average: Array,
    steps: Array,
    grad: Array,
    settings: Array,
) -> None:
    """Update the first four. `weight_decay` is AdamW's kind, and `l2_penalty` Adam's.

    An average of squares that is out of its dtype's range is stored as minus its root.
    """
    lr, beta1, beta2, eps, weight_decay, l2_penalty, maximize = settings.tolist()
    steps += 1
    step = steps.item()
    grad = -grad if maximize else grad
    if l2_penalty:
        grad = grad + l2_penalty * parameter
    average[...] = beta1 * average + (1 - beta1) * grad
    before = np.where(square_average < 0, -square_average, np.sqrt(np.abs(square_average)))
    root = np.hypot(beta2**0.5 * before, (1 - beta2) ** 0.5 * grad)
    limits, square = np.finfo(square_average.dtype), root * root
    is_beyond = (square < limits.tiny) | (square > limits.max)
    square_average[...] = np.where(is_beyond, -root, square) + 0
    update = average / (1 - beta1**step) / (root / (1 - beta2**step) ** 0.5 + eps)
    parameter[...] = parameter * (1 - lr * weight_decay) - lr * update
