"""The recurrence that the sequence mixers share, as a single node of the tape."""

from collections.abc import Sequence
from typing import Any

from zgrad.backends import kernels
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Fork, Grads, Wanted, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.composition import differentiate
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.joining import cat, stack

Scanned = tuple[Tensor, Tensor]


def linear_scan(operands: Sequence[Tensor]) -> Scanned:
    """The kernel of this name, on its five or seven operands. The sequences are not empty."""
    outputs, state = kernels.linear_scan(*_arrays(operands))
    if not (parents := recorded_parents(operands)):
        return wrap(outputs), wrap(state)
    fork = Fork("linear_scan", parents, outputs, _linear_scan_backward, operands)
    return fork.branch(outputs, 0), fork.branch(state, 1)


def _arrays(operands: Sequence[Tensor]) -> list[Any]:
    return [*(x._array for x in operands), None, None][:7]


def _linear_scan_backward(grads: dict[int, Tensor], wanted: Wanted, *operands: Tensor) -> Grads:
    state, value = operands[:2]
    seeds = [grads[i] if i in grads else zeros_like(x) for i, x in enumerate((value, state))]
    if grad_mode.enabled:
        return differentiate(lambda *xs: _joined(stepwise(xs)), _joined(seeds), wanted, operands)
    found = kernels.linear_scan_backward(*(x._array for x in seeds), *_arrays(operands))
    return wrap_all([x if want else None for x, want in zip(found, wanted, strict=False)])


def _joined(results: Sequence[Tensor]) -> Tensor:
    return cat([x.flatten() for x in results])


def stepwise(operands: Sequence[Tensor]) -> Scanned:
    """`linear_scan` in simple ops."""
    (state, values, *keys), outputs = operands, []
    rows = (x.unsqueeze(-2).unbind(1) for x in keys)
    for value, query, key, decay, *ab in zip(values.unsqueeze(-1).unbind(1), *rows, strict=True):
        written = value * key
        if ab:
            written = written + (state * ab[0]).sum(-1, keepdim=True) * ab[1]
        state = state * decay + written
        outputs.append((state * query).sum(-1))
    return stack(outputs, 1), state
