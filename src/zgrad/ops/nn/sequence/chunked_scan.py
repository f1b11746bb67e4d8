"""Running a step along a sequence, without keeping every state for the backward pass."""

import itertools
from collections.abc import Callable, Sequence

from zgrad.core.grad_mode import enable_grad, grad_mode, no_grad
from zgrad.core.tape import Fork, Grads, Wanted, recorded_parents
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.joining import cat, stack

# (state, each sequence's item) -> (output, next state). It must use no other tensor.
Step = Callable[..., tuple[Tensor, Tensor]]

_CHUNK = 32  # steps between the states that are kept


def recur(op: str, step: Step, state: Tensor, *sequences: Tensor) -> tuple[Tensor, Tensor]:
    """The outputs and the last state, for sequences of (batch, length, ...) that are not empty."""
    outputs = []
    for chunk in zip(*(sequence.split(_CHUNK, 1) for sequence in sequences), strict=True):
        inputs = state, *chunk
        with no_grad():
            output, state = _run(step, inputs)
        if parents := recorded_parents(inputs):
            fork = Fork(op, parents, output._array, _rerun_backward, (step, *inputs))
            output, state = fork.branch(output._array, 0), fork.branch(state._array, 1)
        outputs.append(output)
    return cat(outputs, 1), state


def _run(step: Step, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    (state, *sequences), outputs = inputs, []
    for items in zip(*(sequence.unbind(1) for sequence in sequences), strict=True):
        output, state = step(state, *items)
        outputs.append(output)
    return stack(outputs, 1), state


def _rerun_backward(grads: dict[int, Tensor], wanted: Wanted, step: Step, *inputs: Tensor) -> Grads:
    nested = grad_mode.enabled
    with enable_grad():
        aliases = [
            x.view(x.shape) if nested else x.detach().requires_grad_(want)
            for x, want in zip(inputs, wanted, strict=True)
        ]
        results = _run(step, aliases)
    reached = [index for index in grads if results[index].requires_grad]
    if not reached:
        return [None] * len(wanted)
    outputs, seeds = [results[index] for index in reached], [grads[index] for index in reached]
    targets = list(itertools.compress(aliases, wanted))
    found = iter(Tensor._gradients(outputs, targets, seeds, create_graph=nested, allow_unused=True))
    return [next(found) if want else None for want in wanted]
