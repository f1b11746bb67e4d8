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
    steps: Array,
    grad: Array,
    settings: Array,
) -> None:
    """Update the first four. `weight_decay` is AdamW's kind, and `l2_penalty` Adam's."""
    lr, beta1, beta2, eps, weight_decay, l2_penalty, maximize = settings.tolist()
    steps += 1
    step = steps.item()
    grad = -grad if maximize else grad
    if l2_penalty:
        grad = grad + l2_penalty * parameter
    average[...] = average + (1 - beta1) * (grad - average)
    square_average[...] = beta2 * square_average + (1 - beta2) * grad * grad
    update = average / (1 - beta1**step) / (np.sqrt(square_average / (1 - beta2**step)) + eps)
    parameter[...] = parameter * (1 - lr * weight_decay) - lr * update
