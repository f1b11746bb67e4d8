"""Tensors that a module trains."""

import math
from collections.abc import Iterable

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.nn import init
from zgrad.ops.checks import Device, array_of
from zgrad.ops.shapes import Sizes
from zgrad.ops.tensor.creation import empty


class Parameter(Tensor):
    """A tensor that a module registers for training when it is assigned as an attribute.

    Args:
        data: The values, whose memory it shares. The default is an empty tensor.
        requires_grad: Whether it gets gradients.

    Example:
        >>> module = nn.Module()
        >>> module.scale = nn.Parameter(zgrad.ones(3))
        >>> [name for name, _ in module.named_parameters()]
        ['scale']
    """

    __module__ = "zgrad.nn"  # for pickles

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        self._array = array_of("Parameter", empty(0) if data is None else data)
        self._node = self._grad = self._view = None
        self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that `register_buffer` is called on when it is assigned to a module's attribute."""

    __module__ = "zgrad.nn"  # for pickles

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self._array = array_of("Buffer", empty(0) if data is None else data)
        self._node = self._grad = self._view = None
        self.persistent = persistent


def blank_parameter(shape: Sizes, device: Device, dtype: DType | None) -> Parameter:
    return Parameter(empty(shape, device=device, dtype=dtype))


def draw_uniformly(parameters: Iterable[Parameter], fan_in: int) -> None:
    """Start each within 1 / sqrt(fan_in) of zero."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for parameter in parameters:
        init.uniform_(parameter, -bound, bound)
