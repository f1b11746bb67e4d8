"""Barriers. Ops run in order, so all that is left to wait for is a result on an accelerator."""

from zgrad.backends.recording import recording
from zgrad.backends.storage import settle
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of


def _finished(op: str, tensor: Tensor) -> Tensor:
    with recording(None):  # no value is read, and a replay fetches them by itself
        settle(array_of(op, tensor))
    return tensor.view_as(tensor)


def optimization_barrier(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A view of each tensor, once the values of all of them are in the host's memory."""
    return tuple(_finished("optimization_barrier", tensor) for tensor in tensors)


def scheduling_barrier(input: Tensor, *dependencies: Tensor) -> Tensor:
    """A view of `input`, once its values and those of `dependencies` are in the host's memory."""
    for dependency in dependencies:
        _finished("scheduling_barrier", dependency)
    return _finished("scheduling_barrier", input)
