"""Cross-entropy."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.row_norms import MaybeArray, log_sum_exp, row_max
from zgrad.backends.storage import Array


def _class_weights(targets: Array, weight: MaybeArray) -> Any:
    return np.ones(len(targets)) if weight is None else weight[targets]


@kernel("loss", 3, per_element(4), stays_wide=True)
def cross_entropy(
    logits: Array, targets: Array, weight: MaybeArray, ignored: int
) -> tuple[Array, Array, Array]:
    """Each row's weighted loss, its weight, and its (largest logit, log-sum past that logit).

    `logits` is (rows, classes). An ignored row gets zeros.
    """
    losses, shares, stats = (np.zeros((len(targets), *tail)) for tail in ((), (), (2,)))
    rows = np.flatnonzero(targets != ignored)
    largest = row_max(logits[rows])
    log_sum = log_sum_exp(logits[rows] - largest)
    stats[rows] = np.concatenate([largest, log_sum], -1)
    shares[rows] = _class_weights(targets[rows], weight)
    losses[rows] = shares[rows] * (log_sum[:, 0] - (logits[rows, targets[rows]] - largest[:, 0]))
    return losses, shares, stats


@kernel("loss", 5, per_element(4))
def cross_entropy_backward(
    grad: Array, logits: Array, targets: Array, weight: MaybeArray, stats: Array, ignored: int
) -> Array:
    result = np.zeros(logits.shape)
    rows = np.flatnonzero(targets != ignored)
    result[rows] = logits[rows] - stats[rows, :1] - stats[rows, 1:]
    own = np.expm1(result[rows, targets[rows]])
    result[rows] = np.exp(result[rows])
    result[rows, targets[rows]] = own
    result[rows] *= (grad[rows] * _class_weights(targets[rows], weight))[:, None]
    return result


@kernel("loss", 2, per_element(5), writes=1, stays_wide=True)
def cross_entropy_gradient_(logits: Array, targets: Array, factor: float, ignored: int) -> Array:
    """Each row's loss. The logits become `factor` times its gradient."""
    losses, _, stats = cross_entropy.reference(logits, targets, None, ignored)
    factors = np.full(len(targets), factor)
    logits[...] = cross_entropy_backward.reference(factors, logits, targets, None, stats, ignored)
    return losses
