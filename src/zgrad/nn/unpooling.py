"""Layers that undo a max pool, or trade channels for resolution."""

from collections.abc import Callable, Sequence

from zgrad.autograd.ops.geometry import PerAxis
from zgrad.autograd.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.module import Module


class _MaxUnpool(Module):
    _function: Callable[..., Tensor]

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        options = self.kernel_size, self.stride, self.padding, output_size
        return self._function(input, indices, *options)

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpool):
    """Puts the values of a `MaxPool1d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """Puts the values of a `MaxPool2d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """Puts the values of a `MaxPool3d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool3d)


class PixelShuffle(Module):
    """(..., channels * r * r, height, width) -> (..., channels, height * r, width * r)"""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return self._settings("upscale_factor")


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return self._settings("downscale_factor")
