"""Layers that pool, unpool or resize ([batch], channels, ...)."""

from collections.abc import Callable, Sequence

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module
from zgrad.ops.nn.spatial.pooling import OutputSize
from zgrad.ops.nn.spatial.resizing import Factors
from zgrad.ops.nn.spatial.windows import PerAxis


class _MaxPool(Stateless):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(**arguments_in(locals()))


class _AvgPool(Stateless):
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(**arguments_in(locals()))


class _AdaptiveMaxPool(Stateless):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class _AdaptiveAvgPool(Stateless):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__(output_size=output_size)


class MaxPool1d(_MaxPool):
    """The largest value of each window over ([batch], channels, length)."""

    _function = staticmethod(F.max_pool1d)


class MaxPool2d(_MaxPool):
    """Keeps the largest value of each window of an image.

    It takes a tensor of shape (batch, channels, height, width), in which the batch may be left out.
    With the default options, each side is divided by `kernel_size` and rounded down.

    Args:
        kernel_size: The size of a window, as one number or one for each axis.
        stride: The step between windows. The default is `kernel_size`.
        padding: The amount to add on each side, which counts as minus infinity.
        dilation: The step between a window's elements.
        return_indices: Whether to return also where each maximum lies in its flattened channel.
        ceil_mode: Whether to keep a last window that reaches past the end.

    Example:
        >>> nn.MaxPool2d(2)(zgrad.arange(16.0).view(1, 4, 4))
        tensor([[[ 5.,  7.],
                 [13., 15.]]])
    """

    _function = staticmethod(F.max_pool2d)


class MaxPool3d(_MaxPool):
    """The largest value of each window over ([batch], channels, depth, height, width)."""

    _function = staticmethod(F.max_pool3d)


class AvgPool1d(Stateless):
    """The mean of each window over ([batch], channels, length)."""

    _function = staticmethod(F.avg_pool1d)

    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(**arguments_in(locals()))


class AvgPool2d(_AvgPool):
    """The mean of each window over ([batch], channels, height, width)."""

    _function = staticmethod(F.avg_pool2d)


class AvgPool3d(_AvgPool):
    """The mean of each window over ([batch], channels, depth, height, width)."""

    _function = staticmethod(F.avg_pool3d)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Max pooling to `output_size` of ([batch], channels, length)."""

    _function = staticmethod(F.adaptive_max_pool1d)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Max pooling to `output_size` of ([batch], channels, height, width)."""

    _function = staticmethod(F.adaptive_max_pool2d)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Max pooling to `output_size` of ([batch], channels, depth, height, width)."""

    _function = staticmethod(F.adaptive_max_pool3d)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Average pooling to `output_size` of ([batch], channels, length)."""

    _function = staticmethod(F.adaptive_avg_pool1d)


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages an image of any size down to a fixed size.

    It takes a tensor of shape (batch, channels, height, width), in which the batch may be left out,
    and changes only the last two sizes.

    Args:
        output_size: The sides of the result, as one number or as (height, width). A side of None
            stays as it is.

    Example:
        >>> nn.AdaptiveAvgPool2d(1)(zgrad.arange(8.0).view(2, 2, 2)).flatten()
        tensor([1.5000, 5.5000])
    """

    _function = staticmethod(F.adaptive_avg_pool2d)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Average pooling to `output_size` of ([batch], channels, depth, height, width)."""

    _function = staticmethod(F.adaptive_avg_pool3d)


class Upsample(Stateless):
    """Resizes the axes of (batch, channels, ...), as `functional.interpolate` does."""

    _function = staticmethod(F.interpolate)

    def __init__(
        self,
        size: PerAxis | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(**arguments_in(locals()))


class UpsamplingNearest2d(Upsample):
    """`Upsample` in mode "nearest"."""

    def __init__(self, size: PerAxis | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """`Upsample` in mode "bilinear", with the corners aligned."""

    def __init__(self, size: PerAxis | None = None, scale_factor: Factors | None = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class _MaxUnpool(Module):
    _function: Callable[..., Tensor]
    _shown = ("kernel_size", "stride", "padding")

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


class MaxUnpool1d(_MaxUnpool):
    """Puts the values of a `MaxPool1d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool1d)


class MaxUnpool2d(_MaxUnpool):
    """Puts the values of a `MaxPool2d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool2d)


class MaxUnpool3d(_MaxUnpool):
    """Puts the values of a `MaxPool3d` back at their indices, among zeros."""

    _function = staticmethod(F.max_unpool3d)
