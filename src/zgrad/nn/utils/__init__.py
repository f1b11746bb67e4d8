"""Gradient clipping."""

import math
from collections.abc import Iterable

from zgrad.autograd.ops.creation import zeros
from zgrad.autograd.ops.joining import stack
from zgrad.autograd.tensor import Tensor, wrap
from zgrad.backends import kernels
from zgrad.backends.context import in_phase

__all__ = ["clip_grad_norm_", "clip_grad_value_"]


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """A tied parameter counts once."""
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    return [parameter.grad.detach() for parameter in distinct if parameter.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns it as it was."""
    grads, order = _gradients(parameters), float(norm_type)
    if not grads:
        return zeros(())
    with in_phase("step"):
        if order == 2:
            total = wrap(kernels.grad_norm(*(grad._array for grad in grads)))
        else:
            total = stack([grad.norm(order) for grad in grads]).norm(order)
        if error_if_nonfinite and not math.isfinite(total):
            raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {total.item()}")
        factor = float(max_norm) / (total.item() + 1e-6)
        if not factor >= 1:
            for grad in grads:
                grad.mul_(factor)
    return total


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to [-clip_value, clip_value]."""
    with in_phase("step"):
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)
