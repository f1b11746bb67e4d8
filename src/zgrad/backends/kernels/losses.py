"""Cross-entropy, and connectionist temporal classification."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.row_norms import MaybeArray, log_sum_exp, row_max
from zgrad.backends.storage import Array

NEVER = -1e30  # the logarithm of 0, but finite, so that gradients are never NaN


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


@kernel("loss", 4, per_element(20))
def ctc(
    emitted: Array, skips: Array, durations: Array, lengths: Array, wants_visits: bool
) -> tuple[Array, MaybeArray]:
    """Each sequence's loss, and the share of its alignments that visits each state at each time.

    `emitted` (time, batch, states) has log-probabilities of NEVER or more. A sequence uses its
    first `2 * length + 1` states, and ends in one of the last two. A step stays, moves on by one,
    or moves on by two and adds the log-probability `skips` (batch, states) of where it lands.
    """
    losses, visits = np.empty(len(skips), emitted.dtype), np.zeros(emitted.shape, emitted.dtype)
    for item, (time, length) in enumerate(zip(durations, lengths, strict=True)):
        states, trail = 2 * length + 1, []
        paths = np.where(np.arange(-2, states) == 0, 0, NEVER)
        for now in emitted[:time, item, :states]:
            ways = np.stack([paths[2:], paths[1:-1], paths[:-2] + skips[item, :states]])
            reached = np.logaddexp.reduce(ways)
            trail.append(np.exp(ways - reached))
            paths[2:] = reached + now
        total = np.logaddexp(*paths[-2:])
        losses[item] = np.inf if total < NEVER / 2 else -total
        if total < NEVER / 2:
            continue
        shares = np.concatenate([np.zeros(states), np.exp(paths[-2:] - total)])
        for t in reversed(range(time)):
            visits[t, item, :states] = shares[2:]
            stayed, moved, skipped = trail[t] * shares[2:]
            shares = np.pad(stayed, (2, 0)) + np.pad(moved, 1) + np.pad(skipped, (0, 2))
    return losses, visits if wants_visits else None
