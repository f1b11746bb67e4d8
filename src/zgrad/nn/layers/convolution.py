"""Convolutional layers."""

import math
from collections.abc import Callable, Sequence
from typing import ClassVar

from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Shape
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter, draw_uniformly
from zgrad.ops.checks import Device, check_choice
from zgrad.ops.nn.spatial.convolution import Padding, padding_pairs
from zgrad.ops.nn.spatial.windows import PerAxis, image_sizes, per_axis


class _Filters(Module):
    """Both parameters start uniform within 1 / sqrt(the size of `weight[0]`) of zero."""

    _axes: ClassVar[int]
    transposed: ClassVar[bool]
    bias: Parameter | None
    padding: str | Shape

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        dilation: PerAxis,
        groups: int,
        bias: bool,
        device: Device,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        name, axes = type(self).__name__, self._axes
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: cannot cut {in_channels} and {out_channels} channels in {groups} groups"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, axes)
        self.stride = per_axis(name, "stride", stride, axes)
        self.dilation = per_axis(name, "dilation", dilation, axes)
        self.output_padding, self.padding_mode = (0,) * axes, "zeros"
        first, second = (out_channels, in_channels)[:: -1 if self.transposed else 1]
        self.weight = blank_parameter((first, second // groups, *self.kernel_size), device, dtype)
        self.register_parameter(
            "bias", blank_parameter(out_channels, device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights and any biases anew."""
        draw_uniformly(self.parameters(recurse=False), math.prod(self.weight.shape[1:]))

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._axes, (1,) * self._axes
        unusual = self._changed(padding=zeros, dilation=ones, output_padding=zeros, groups=1)
        settings = self._settings("kernel_size", "stride", *unusual)
        bias = ", bias=False" if self.bias is None else ""
        mode = "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        return f"{self.in_channels}, {self.out_channels}, {settings}{bias}{mode}"


class _Conv(_Filters):
    transposed = False
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        name = type(self).__name__
        check_choice(
            name, "padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular")
        )
        pairs = padding_pairs(name, padding, self.kernel_size, stride, dilation)
        self.padding = padding if isinstance(padding, str) else tuple(pair[0] for pair in pairs)
        self.padding_mode = padding_mode

    def forward(self, input: Tensor) -> Tensor:
        padding: Padding = self.padding
        if self.padding_mode != "zeros":
            name = type(self).__name__
            pairs = padding_pairs(name, padding, self.kernel_size, self.stride, self.dilation)
            amounts = [amount for pair in reversed(pairs) for amount in pair]
            input, padding = F.pad(input, amounts, self.padding_mode), 0
        options = self.stride, padding, self.dilation, self.groups
        return self._function(input, self.weight, self.bias, *options)


class _ConvTranspose(_Filters):
    transposed = True
    padding: Shape
    _function: Callable[..., Tensor]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        name = type(self).__name__
        check_choice(name, "padding_mode", padding_mode, ("zeros",))
        self.padding = per_axis(name, "padding", padding, self._axes, 0)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._axes, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size` chooses among the lengths that convolve to the input's."""
        extra = self.output_padding
        if output_size is not None:
            extra = self._padding_for(input, output_size)
        options = self.stride, self.padding, extra, self.groups, self.dilation
        return self._function(input, self.weight, self.bias, *options)

    def _padding_for(self, input: Tensor, output_size: Sequence[int]) -> Shape:
        name, axes = type(self).__name__, self._axes
        settings = self.stride, self.kernel_size, self.dilation, self.padding
        least = [
            (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * padding
            for size, stride, taps, dilation, padding in zip(
                image_sizes(name, input, axes), *settings, strict=True
            )
        ]
        most = [size + stride - 1 for size, stride in zip(least, self.stride, strict=True)]
        sizes = tuple(output_size)[-axes:]
        if len(output_size) not in (axes, input.ndim) or not all(
            low <= size <= high for low, size, high in zip(least, sizes, most, strict=True)
        ):
            raise ValueError(
                f"{name}: output_size must be from {least} to {most}, got {list(output_size)}"
            )
        return tuple(size - low for size, low in zip(sizes, least, strict=True))


class Conv1d(_Conv):
    """Slides trained filters along a sequence.

    It takes a tensor of shape (batch, in_channels, length), in which the batch may be left out, and
    gives one of shape (batch, out_channels, new_length). The new length is `(length + 2 * padding -
    dilation * (kernel_size - 1) - 1) // stride + 1`.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of filters, and so of channels of the result.
        kernel_size: The number of taps of a filter.
        stride: The step between windows.
        padding: The amount to add at both ends. "valid" means none, and "same" keeps the length.
        dilation: The step between a filter's taps.
        groups: The number of groups into which the channels are divided. A filter sees only the
            inputs of its own group.
        bias: Whether there is a `bias`, of shape (out_channels,).
        padding_mode: What to pad with, which is "zeros", "reflect", "replicate" or "circular".
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> layer = nn.Conv1d(3, 8, kernel_size=5)
        >>> layer(zgrad.ones(2, 3, 20)).shape, layer.weight.shape
        (zgrad.Size([2, 8, 16]), zgrad.Size([8, 3, 5]))
    """

    _axes, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Conv):
    """Slides trained filters over an image.

    It takes a tensor of shape (batch, in_channels, height, width), in which the batch may be left
    out, and gives one with `out_channels` channels. Each side becomes `(side + 2 * padding -
    dilation * (kernel_size - 1) - 1) // stride + 1`.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of filters, and so of channels of the result.
        kernel_size: The size of a filter, as one number or as (height, width).
        stride: The step between windows, as one number or a pair.
        padding: The amount to add on each side, as one number or a pair. "valid" means none, and
            "same" keeps the sides.
        dilation: The step between a filter's taps, as one number or a pair.
        groups: The number of groups into which the channels are divided. A filter sees only the
            inputs of its own group.
        bias: Whether there is a `bias`, of shape (out_channels,).
        padding_mode: What to pad with, which is "zeros", "reflect", "replicate" or "circular".
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> layer = nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
        >>> layer(zgrad.ones(2, 3, 10, 10)).shape, layer.weight.shape
        (zgrad.Size([2, 8, 5, 5]), zgrad.Size([8, 3, 3, 3]))
    """

    _axes, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Conv):
    """Filters over ([batch], in_channels, depth, height, width)."""

    _axes, _function = 3, staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTranspose):
    """The transpose of a `Conv1d` from `out_channels` to `in_channels`."""

    _axes, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTranspose):
    """The transpose of a `Conv2d` from `out_channels` to `in_channels`."""

    _axes, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTranspose):
    """The transpose of a `Conv3d` from `out_channels` to `in_channels`."""

    _axes, _function = 3, staticmethod(F.conv_transpose3d)


class Unfold(Stateless):
    """([batch], channels, height, width) -> ([batch], channels * taps, positions)"""

    _function = staticmethod(F.unfold)

    def __init__(
        self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1
    ) -> None:
        super().__init__(**arguments_in(locals()))


class Fold(Stateless):
    """The transpose of `Unfold`, which sums the patches where they overlap."""

    _function = staticmethod(F.fold)

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
    ) -> None:
        super().__init__(**arguments_in(locals()))
