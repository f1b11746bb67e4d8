"""The layers under the paths of PyTorch's source files, such as `nn.modules.linear.Linear`."""

import sys
from collections.abc import Iterable
from functools import partial
from types import ModuleType
from typing import Any

from zgrad.nn.layers import convolution, linear, losses, normalization, recurrent

_FILES = """
    activation batchnorm channelshuffle container conv distance dropout flatten fold instancenorm
    lazy linear loss module normalization padding pixelshuffle pooling rnn sparse transformer
    upsampling utils
"""


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _layers() -> dict[str, Any]:
    """With the private names that scripts use all the same, mostly in `isinstance`."""
    public = vars(sys.modules["zgrad.nn"])
    return {name: value for name, value in public.items() if isinstance(value, type)} | {
        "NonDynamicallyQuantizableLinear": linear.Linear,
        "RNNBase": recurrent._Layers,
        "_BatchNorm": normalization._BatchNorm,
        "_ConvNd": convolution._Filters,
        "_InstanceNorm": normalization._InstanceNorm,
        "_Loss": losses._Loss,
        "_WeightedLoss": losses._WeightedLoss,
        "_single": partial(_repeated, 1),
        "_pair": partial(_repeated, 2),
        "_triple": partial(_repeated, 3),
    }


def _publish() -> list[str]:
    """Every file has every layer, since all that matters is that PyTorch's paths lead there."""
    layers = _layers()
    globals().update(layers)
    public = [name for name in layers if name in sys.modules["zgrad.nn"].__all__]
    for name in _FILES.split():
        file = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
        vars(file).update(layers, __all__=public)
        globals()[name] = file
    return public


__path__: list[str] = []  # which makes this a package
__all__ = _publish()
