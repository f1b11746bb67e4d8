"""Gradient clipping."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.context import in_phase
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array
from zgrad.core.interop import check_values
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.checks import check_floats
from zgrad.ops.promotion import widened
from zgrad.ops.sparse.coo_tensor import stored_values
from zgrad.ops.tensor.creation import zeros
from zgrad.ops.tensor.joining import stack

_LEAST_FACTOR = 2.0**-100


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """A tied parameter counts once."""
    distinct = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    return [stored_values(parameter.grad) for parameter in distinct if parameter.grad is not None]


def _norm(tensors: list[Tensor], order: float) -> Tensor:
    """In at least float32."""
    if order == 2:
        return wrap(kernels.grad_norm(*(tensor._array for tensor in tensors)))
    parts = [widened(tensor.detach()).norm(order) for tensor in tensors]
    return stack(parts).norm(order)


def _joint_norm(op: str, tensors: list[Tensor], order: float, must_be_finite: bool) -> Tensor:
    if not tensors:
        return zeros(())
    total = _norm(tensors, order)

    def check_finite(norm: Array) -> None:
        if not math.isfinite(norm):
            raise RuntimeError(f"{op}: the gradients' norm is {norm.item()}")

    if must_be_finite:
        check_values(check_finite, total)
    return total


def _shrink(
    grads: list[Tensor], max_norm: float, total: Tensor, order: float | None = None
) -> None:
    """Given the `order`, a norm that has overflowed is taken again in float64."""
    limit = float(max_norm)

    def shrink(*arrays: Array) -> None:
        *tensors, measured = map(wrap, arrays)
        norm = measured.item()
        if norm == math.inf and order is not None:
            norm = _norm([tensor.abs().double() for tensor in tensors], order).item()
        # PyTorch's margin of 1e-6 would dwarf a tiny limit.
        factor = limit / (norm + 1e-6 * min(abs(limit), 1)) if norm else 1.0
        # A factor that float32 cannot hold is applied in two steps.
        steps = [math.sqrt(factor)] * 2 if 0 < factor < _LEAST_FACTOR else [factor]
        for tensor, step in itertools.product(() if factor >= 1 else tensors, steps):
            tensor.mul_(step)

    on_host(shrink, *(tensor._array for tensor in (*grads, total)), writes=len(grads))


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale gradients in place, so that their joint norm is at most `max_norm`.

    Call it between `backward` and the optimizer's step. A parameter that is divided among ranks
    counts whole, so each of those ranks must make the call.

    Args:
        parameters: A tensor or an iterable of them, of any shapes. Those without a gradient are
            skipped.
        max_norm: The largest norm to allow.
        norm_type: The `p` of the norm, which may be infinity.
        error_if_nonfinite: Whether a norm that is infinite or NaN raises.

    Returns:
        The norm before clipping, as a 0-d tensor of float32 or wider.

    Example:
        >>> weight = nn.Parameter(zgrad.zeros(2))
        >>> weight.grad = zgrad.tensor([3.0, 4.0])
        >>> nn.utils.clip_grad_norm_([weight], max_norm=1.0)
        tensor(5.)
        >>> weight.grad
        tensor([0.6000, 0.8000])
    """
    by_sharers: dict[Any, list[Tensor]] = {}
    for parameter in [parameters] if isinstance(parameters, Tensor) else parameters:
        by_sharers.setdefault(getattr(parameter, "_sharers", None), []).append(parameter)
    op, order, whole = "clip_grad_norm_", float(norm_type), _gradients(by_sharers.pop(None, []))
    grads, norms = list(whole), []
    with in_phase("step"):
        for sharers, divided in by_sharers.items():
            grads += (shares := [grad for grad in _gradients(divided) if grad.numel()])
            norms.append(sharers.gather(_joint_norm(op, shares, order, must_be_finite=False)))
        total = _joint_norm(op, whole + norms, order, error_if_nonfinite)
        _shrink(grads, max_norm, total, None if norms else order)
    return total


def get_total_norm(
    tensors: Tensor | Iterable[Tensor], norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """The norm of all the tensors' elements as one vector. It has no gradient."""
    listed = [tensors] if isinstance(tensors, Tensor) else tensors
    values = [stored_values(tensor) for tensor in listed]
    for tensor in values:
        check_floats("get_total_norm", tensor)
    with in_phase("step"):
        return _joint_norm("get_total_norm", values, float(norm_type), error_if_nonfinite)


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor
) -> None:
    """`clip_grad_norm_`, for gradients whose joint norm is already known."""
    with in_phase("step"):
        _shrink(_gradients(parameters), max_norm, total_norm)


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to the range from `-clip_value` to `clip_value`.

    Args:
        parameters: A tensor or an iterable of them, of any shapes. Those without a gradient are
            skipped.
        clip_value: The largest magnitude to allow.

    Example:
        >>> weight = nn.Parameter(zgrad.zeros(3))
        >>> weight.grad = zgrad.tensor([-5.0, 1.0, 5.0])
        >>> nn.utils.clip_grad_value_([weight], 2.0)
        >>> weight.grad
        tensor([-2.,  1.,  2.])
    """
    with in_phase("step"):
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)
