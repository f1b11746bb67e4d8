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
    """Wait until the values of some tensors are in the host's memory.

    This fetches any result that is still on the NNPA. Gradients pass through unchanged.

    Args:
        *tensors: Tensors of any shapes.

    Returns:
        A tuple with a view of each tensor.

    Example:
        >>> zgrad.primitives.optimization_barrier(zgrad.ones(2), zgrad.zeros(1))
        (tensor([1., 1.]), tensor([0.]))
    """
    return tuple(_finished("optimization_barrier", tensor) for tensor in tensors)


def scheduling_barrier(input: Tensor, *dependencies: Tensor) -> Tensor:
    """Return a tensor once its values, and those of some others, are in the host's memory.

    This fetches any result that is still on the NNPA. Gradients pass through to `input` alone.

    Args:
        input: A tensor of any shape.
        *dependencies: The other tensors to wait for.

    Returns:
        A view of `input`.

    Example:
        >>> product = zgrad.ones(2, 2) @ zgrad.ones(2, 2)
        >>> zgrad.primitives.scheduling_barrier(zgrad.arange(3), product)
        tensor([0, 1, 2])
    """
    for dependency in dependencies:
        _finished("scheduling_barrier", dependency)
    return _finished("scheduling_barrier", input)
