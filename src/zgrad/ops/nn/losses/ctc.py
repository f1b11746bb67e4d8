"""Connectionist temporal classification (Graves and others, 2006)."""

import math
from collections.abc import Sequence
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.kernels.losses import NEVER
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import record, recorded_parents
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_floats, checked_positions
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.losses.reduction import check_reduction, reduced
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.creation import as_tensor
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import stack
from zgrad.ops.tensor.padding import pad
from zgrad.ops.tensor.sequences import arange

Lengths = Tensor | Sequence[int] | int
_OP = "ctc_loss"


def _lengths(name: str, given: Lengths, batch: int, most: int) -> Tensor:
    lengths = as_tensor(given).reshape(-1)
    if len(lengths) != batch:
        raise RuntimeError(f"{_OP}: expected {batch} {name}, got {len(lengths)}")
    return checked_positions(_OP, lengths, most + 1, f"{name} of at most {most}")


def _labels(targets: Tensor, lengths: Tensor, blank: int, classes: int) -> Tensor:
    """(batch, longest), with blanks past each length."""
    if targets.ndim == 1:  # one after the other
        if int(lengths.sum()) != len(targets):
            raise RuntimeError(f"{_OP}: target_lengths must add up to {len(targets)}")
        places = (lengths.cumsum(0) - lengths).unsqueeze(1) + arange(int(lengths.max()))
        targets = targets[places.clamp(max=len(targets) - 1)]
    labels = where(arange(targets.size(1)) < lengths.unsqueeze(1), targets.long(), blank)
    return checked_positions(_OP, labels, classes, f"{classes} classes")


@autocast_float32
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The negative log-probability of all the alignments that spell each target.

    `log_probs` is (time, [batch,] classes). `targets` is (batch, longest), or all of them in one
    vector. "mean" first divides each loss by its target's length. A target that cannot be spelled
    costs infinity or, with `zero_infinity`, nothing.
    """
    check_floats(_OP, log_probs)
    check_reduction(_OP, reduction)
    rank = array_of(_OP, targets).ndim
    if log_probs.ndim not in (2, 3) or not log_probs.numel() or not 0 <= blank < log_probs.size(-1):
        raise RuntimeError(
            f"{_OP}: expected (time, [batch,] classes > {blank}), got {describe(log_probs)}"
        )
    scores = widened(log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1))
    time, batch, classes = scores.shape
    if rank != 1 and targets.shape[:-1] != (batch,):
        raise RuntimeError(f"{_OP}: {describe(targets)} are not the targets of a batch of {batch}")
    durations = _lengths("input_lengths", input_lengths, batch, time)
    lengths = _lengths("target_lengths", target_lengths, batch, targets.size(-1))
    labels = _labels(targets, lengths, blank, classes)

    # The states are the labels, with a blank before, between and after them.
    states = labels.new_full((batch, 2 * labels.size(1) + 1), blank)
    states[:, 1::2] = labels
    cannot_skip = states == pad(states, (2, 0), value=blank)[:, :-2]
    skips = scores.new_zeros(states.shape).masked_fill(cannot_skip, NEVER)
    emitted = scores.gather(2, states.expand(time, -1, -1)).clamp(min=NEVER)
    operands = emitted, skips, durations.long(), lengths.long()
    arguments: Any = *(x._array for x in operands), recorded_parents([emitted]) is not None
    values, visits = kernels.ctc(*arguments)
    losses = record(_OP, values, _ctc_backward, emitted, visits, *operands)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return reduced(losses.view(log_probs.shape[1:-1]), reduction).to(log_probs.dtype)


def _ctc_backward(grad: Tensor, visits: Array, emitted: Tensor, *rest: Tensor) -> Tensor | None:
    if grad_mode.enabled:
        return differentiate(_stepwise, grad, [True], [emitted], *rest)[0]
    return wrap(visits) * -grad.unsqueeze(1)


def _stepwise(emitted: Tensor, skips: Tensor, durations: Tensor, lengths: Tensor) -> Tensor:
    """The kernel's losses in simple ops."""
    is_running = arange(len(emitted)).view(-1, 1, 1) < durations.unsqueeze(1)
    paths = skips.new_full(skips.shape, NEVER)  # the log-probability of being in each state
    paths[:, 0] = 0
    for now, running in zip(emitted.unbind(), is_running.unbind(), strict=True):
        earlier = pad(paths, (2, 0), value=NEVER)
        ways = [paths, earlier[:, 1:-1], earlier[:, :-2] + skips]
        paths = where(running, stack(ways).logsumexp(0) + now, paths)
    ends = pad(paths, (1, 0), value=NEVER).gather(1, 2 * lengths.unsqueeze(1) + arange(2))
    losses = -ends.logsumexp(1)
    return losses.masked_fill(losses > -NEVER / 2, math.inf)
