"""The rarer pooling layers."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.ops.nn.spatial.pooling_variants import Ratios
from zgrad.ops.nn.spatial.windows import PerAxis


class _LPPool(Stateless):
    def __init__(
        self,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(**arguments_in(locals()))


class LPPool1d(_LPPool):
    """The p-norm of each window of ([batch,] channels, length)."""

    _function = staticmethod(F.lp_pool1d)


class LPPool2d(_LPPool):
    """The p-norm of each window of ([batch,] channels, height, width)."""

    _function = staticmethod(F.lp_pool2d)


class LPPool3d(_LPPool):
    """The p-norm of each window of ([batch,] channels, depth, height, width)."""

    _function = staticmethod(F.lp_pool3d)


class _FractionalMaxPool(Stateless):
    def __init__(
        self,
        kernel_size: PerAxis,
        output_size: PerAxis | None = None,
        output_ratio: Ratios = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__(**arguments_in(locals()))


class FractionalMaxPool2d(_FractionalMaxPool):
    """The maxima of randomly spaced windows of ([batch,] channels, height, width)."""

    _function = staticmethod(F.fractional_max_pool2d)


class FractionalMaxPool3d(_FractionalMaxPool):
    """The maxima of randomly spaced windows of ([batch,] channels, depth, height, width)."""

    _function = staticmethod(F.fractional_max_pool3d)
