"""Layers that pad the last 1, 2 or 3 dimensions.

`padding` is one amount for every side, or the amounts before and after each from the last on.
"""

from collections.abc import Sequence
from typing import ClassVar

from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.module import Module
from zgrad.ops.shapes import integers


class _Pad(Module):
    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        amounts = integers(type(self).__name__, (padding,))
        self.padding = amounts if isinstance(padding, Sequence) else amounts * 2 * self._axes

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding) if self.value is None else self._settings("padding", "value")


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads (..., length) with zeros."""

    _axes = 1


class ZeroPad2d(_Pad):
    """Pads (..., height, width) with zeros."""

    _axes = 2


class ZeroPad3d(_Pad):
    """Pads (..., depth, height, width) with zeros."""

    _axes = 3


class ConstantPad1d(_ConstantPad):
    """Pads (..., length) with `value`."""

    _axes = 1


class ConstantPad2d(_ConstantPad):
    """Pads (..., height, width) with `value`."""

    _axes = 2


class ConstantPad3d(_ConstantPad):
    """Pads (..., depth, height, width) with `value`."""

    _axes = 3


class ReflectionPad1d(_Pad):
    """Pads (..., length) with its mirror image."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads (..., height, width) with its mirror image."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads (..., depth, height, width) with its mirror image."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads (..., length) with its edges."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads (..., height, width) with its edges."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads (..., depth, height, width) with its edges."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads (..., length) by wrapping around."""

    _axes, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads (..., height, width) by wrapping around."""

    _axes, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads (..., depth, height, width) by wrapping around."""

    _axes, _mode = 3, "circular"
