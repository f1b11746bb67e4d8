"""The two halves of a UNet level, on images of (batch, channels, height, width).

Each holds a residual block of two rounds of 3 x 3 convolution, group norm and SiLU. With
`time_features`, an embedding (batch, time_features) shifts each channel after the first norm.
"""

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.convolution import Conv2d
from zgrad.nn.layers.linear import Identity, Linear
from zgrad.nn.layers.normalization import GroupNorm
from zgrad.nn.module import Module
from zgrad.ops.checks import Device, named_sizes
from zgrad.ops.tensor.joining import cat


class _ResidualBlock(Module):
    def __init__(
        self,
        inputs: int,
        outputs: int,
        time_features: int | None,
        groups: int,
        device: Device,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.conv1 = Conv2d(inputs, outputs, 3, padding=1, device=device, dtype=dtype)
        self.norm1 = GroupNorm(groups, outputs, device=device, dtype=dtype)
        self.time_proj = (
            None if time_features is None else Linear(time_features, outputs, True, device, dtype)
        )
        self.conv2 = Conv2d(outputs, outputs, 3, padding=1, device=device, dtype=dtype)
        self.norm2 = GroupNorm(groups, outputs, device=device, dtype=dtype)
        self.shortcut = (
            Identity()
            if inputs == outputs
            else Conv2d(inputs, outputs, 1, device=device, dtype=dtype)
        )

    def check(self, op: str, input: Tensor, time: Tensor | None) -> None:
        named_sizes(op, input=(input, "batch channels height width"), time=(time, "batch features"))
        if (time is None) != (self.time_proj is None):
            raise TypeError(f"{op}: time must be given if, and only if, there are time_features")

    def forward(self, input: Tensor, time: Tensor | None) -> Tensor:
        x = self.norm1(self.conv1(input))
        if self.time_proj is not None and time is not None:
            x = x + self.time_proj(F.silu(time))[:, :, None, None]
        result: Tensor = F.silu(self.norm2(self.conv2(F.silu(x)))) + self.shortcut(input)
        return result


class UNetDownBlock(Module):
    """One level of a UNet's way down, which halves the sides of an image.

    A residual block, made of two rounds of 3 x 3 convolution, group norm and SiLU, comes first. A
    convolution of stride 2 then halves each side, rounding up.

    Call it with an `input` of shape (batch, in_channels, height, width) and, if it has
    `time_features`, a `time` of shape (batch, time_features). It returns the halved image, and the
    full-sized one that this level's `UNetUpBlock` takes as `skip`.

    Args:
        in_channels: The number of channels of the input.
        out_channels: The number of channels of both results.
        time_features: The width of the time embedding, or None for a block that takes none.
        num_groups: The number of groups in each group norm. It must divide `out_channels`.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> down = nn.UNetDownBlock(3, 8, time_features=4)
        >>> time = F.timestep_embedding(zgrad.tensor([10]), 4)
        >>> image, skip = down(zgrad.randn(1, 3, 6, 6), time)
        >>> image.shape, skip.shape
        (zgrad.Size([1, 8, 3, 3]), zgrad.Size([1, 8, 6, 6]))
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        time_features: int | None = None,
        num_groups: int = 8,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.block = _ResidualBlock(
            in_channels, out_channels, time_features, num_groups, device, dtype
        )
        self.downsample = Conv2d(out_channels, out_channels, 3, 2, 1, device=device, dtype=dtype)

    def forward(self, input: Tensor, time: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The halved image, and the full-sized one for this level's `UNetUpBlock`."""
        self.block.check("UNetDownBlock", input, time)
        skip = self.block(input, time)
        return self.downsample(skip), skip


class UNetUpBlock(Module):
    """One level of a UNet's way up, which doubles the sides of an image.

    It repeats each pixel, joins the channels of `skip`, and runs the same kind of residual block as
    `UNetDownBlock`.

    Call it with an `input` of shape (batch, in_channels, height / 2, width / 2), with odd sides
    rounded up, and a `skip` of shape (batch, skip_channels, height, width). If it has
    `time_features`, also pass a `time` of shape (batch, time_features). The result is of shape
    (batch, out_channels, height, width).

    Args:
        in_channels: The number of channels of the input.
        skip_channels: The number of channels of `skip`.
        out_channels: The number of channels of the result.
        time_features: The width of the time embedding, or None for a block that takes none.
        num_groups: The number of groups in each group norm. It must divide `out_channels`.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> image, skip = nn.UNetDownBlock(3, 8)(zgrad.randn(1, 3, 5, 5))
        >>> nn.UNetUpBlock(8, 8, 16)(image, skip).shape
        zgrad.Size([1, 16, 5, 5])
    """

    def __init__(
        self,
        in_channels: int,
        skip_channels: int,
        out_channels: int,
        time_features: int | None = None,
        num_groups: int = 8,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        joined = in_channels + skip_channels
        self.block = _ResidualBlock(joined, out_channels, time_features, num_groups, device, dtype)

    def forward(self, input: Tensor, skip: Tensor, time: Tensor | None = None) -> Tensor:
        """An image as large as `skip`, whose sides, halved and rounded up, are the input's."""
        self.block.check("UNetUpBlock", input, time)
        halved = [(side + 1) // 2 for side in skip.shape[2:]]
        if skip.shape[:1] != input.shape[:1] or halved != list(input.shape[2:]):
            raise RuntimeError(
                f"UNetUpBlock: an input of shape {list(input.shape)} needs a skip of its batch"
                f" size and twice its sides, or one less; got {list(skip.shape)}"
            )
        doubled = F.interpolate(input, scale_factor=2)[:, :, : skip.size(2), : skip.size(3)]
        result: Tensor = self.block(cat([doubled, skip], 1), time)
        return result
