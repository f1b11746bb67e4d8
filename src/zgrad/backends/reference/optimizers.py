"""The optimizer's step."""

import numpy as np

from zgrad.backends.storage import Array


def grad_norm(*grads: Array) -> Array:
    """The Euclidean norm of all the elements together."""
    return np.asarray(np.sqrt(sum(np.square(grad, dtype=np.float64).sum() for grad in grads)))


def adamw_step(
    parameter: Array,
    average: Array,
    square_average: Array,
    grad: Array,
    step: float,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
    l2_penalty: float,
    maximize: bool,
) -> None:
    """Update the first three. `weight_decay` is AdamW's kind, and `l2_penalty` Adam's."""
    grad = -grad if maximize else grad
    if l2_penalty:
        grad = grad + l2_penalty * parameter
    average[...] = average + (1 - beta1) * (grad - average)
    square_average[...] = beta2 * square_average + (1 - beta2) * grad * grad
    update = average / (1 - beta1**step) / (np.sqrt(square_average / (1 - beta2**step)) + eps)
    parameter[...] = parameter * (1 - lr * weight_decay) - lr * update
