"""Layers that only rearrange their input."""

from collections.abc import Sequence

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module


class Flatten(Module):
    """Merges a run of dimensions into one. By default it keeps only the batch apart.

    Args:
        start_dim: The first dimension to merge.
        end_dim: The last dimension to merge.

    Example:
        >>> nn.Flatten()(zgrad.ones(2, 3, 4, 5)).shape
        zgrad.Size([2, 60])
    """

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)


class Unflatten(Module):
    """Splits `dim` into several, of `unflattened_size`."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)


class PixelShuffle(Stateless):
    """(..., channels * r * r, height, width) -> (..., channels, height * r, width * r)"""

    _function = staticmethod(F.pixel_shuffle)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(**arguments_in(locals()))


class PixelUnshuffle(Stateless):
    """The inverse of `PixelShuffle`."""

    _function = staticmethod(F.pixel_unshuffle)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(**arguments_in(locals()))


class ChannelShuffle(Stateless):
    """Cuts the channels of (batch, channels, ...) into `groups`, and interleaves those."""

    _function = staticmethod(F.channel_shuffle)

    def __init__(self, groups: int) -> None:
        super().__init__(**arguments_in(locals()))
