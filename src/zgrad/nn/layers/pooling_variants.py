"""The rarer pooling layers."""

from collections.abc import Callable
from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.module import Module
from zgrad.ops.nn.spatial.pooling_variants import Ratios
from zgrad.ops.nn.spatial.windows import PerAxis


class _LPPool(Module):
    _function: Callable[..., Tensor]
    _shown = ("norm_type", "kernel_size", "stride", "ceil_mode")

    def __init__(
        self,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size, self.stride = norm_type, kernel_size, stride
        self.ceil_mode = ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool1d(_LPPool):
    """The p-norm of each window of ([batch,] channels, length)."""

    _function = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPool):
    """The p-norm of each window of ([batch,] channels, height, width)."""

    _function = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPool):
    """The p-norm of each window of ([batch,] channels, depth, height, width)."""

    _function = staticmethod(F.lp_pool3d)


class _FractionalMaxPool(Module):
    _function: Callable[..., Any]
    _random_samples: Tensor | None
    _shown = ("kernel_size", "output_size", "output_ratio", "return_indices")

    def __init__(
        self,
        kernel_size: PerAxis,
        output_size: PerAxis | None = None,
        output_ratio: Ratios = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.kernel_size, self.output_size, self.output_ratio = (
            kernel_size,
            output_size,
            output_ratio,
        )
        self.return_indices = return_indices
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        options = self.kernel_size, self.output_size, self.output_ratio, self.return_indices
        return self._function(input, *options, self._random_samples)


class FractionalMaxPool2d(_FractionalMaxPool):
    """The maxima of randomly spaced windows of ([batch,] channels, height, width)."""

    _function = staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPool):
    """The maxima of randomly spaced windows of ([batch,] channels, depth, height, width)."""

    _function = staticmethod(F.fractional_max_pool3d)
