"""Layers that learn the size of their input from their first call, or from a state dict."""

from collections.abc import Mapping
from typing import Any, ClassVar

from zgrad.backends.recording import give_up
from zgrad.core.tensor import Tensor, describe
from zgrad.nn.layers import convolution, normalization
from zgrad.nn.layers.linear import Linear
from zgrad.nn.module import Module
from zgrad.ops.checks import array_of


class _Lazy(Module):
    """Takes its plain layer's arguments but the first, and becomes that layer once it has a size.

    Its tensors are empty until then. They stay the same objects, so an optimizer may hold them.
    """

    _size_name: ClassVar[str]
    _size_dim: ClassVar[int]  # in the input

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        plain: Any = next(kind for kind in type(self).__mro__ if not issubclass(kind, _Lazy))
        plain.__init__(self, 0, *args, **kwargs)
        self._arguments = plain, args, kwargs
        for tensor in self._sized().values():
            tensor.data = tensor.new_empty(0)
            tensor._array.flags.writeable = False  # since starting values would be lost

    def reset_parameters(self) -> None:
        """Nothing is drawn before the size is known."""

    def _sized(self) -> dict[str, Tensor]:
        return {name: x for name, x in self._own("parameter", "buffer") if x.ndim}

    def _become(self, size: int) -> None:
        give_up("calls a lazy module for the first time")
        plain, args, kwargs = self._arguments
        made = plain(size, *args, **kwargs)
        for name, tensor in self._own("parameter", "buffer"):
            tensor.data = getattr(made, name).detach().to(tensor.dtype)
        setattr(self, self._size_name, size)
        del self._arguments
        self.__class__ = plain

    def _before_loading(self, state: Mapping[str, Any], prefix: str) -> None:
        for name in self._sized():
            if isinstance(saved := state.get(prefix + name), Tensor) and saved.numel():
                is_first = saved.ndim == 1 or getattr(self, "transposed", False)
                self._become(len(saved) if is_first else saved.size(1) * getattr(self, "groups", 1))
            return

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        if not -array_of(name, input).ndim <= self._size_dim < input.ndim:
            raise RuntimeError(f"{name}: {describe(input)} has too few dimensions")
        self._become(input.size(self._size_dim))
        return self.forward(input, *args, **kwargs)


class LazyLinear(_Lazy, Linear):
    """`Linear` without the argument `in_features`, which its first input gives."""

    _size_name, _size_dim = "in_features", -1


class LazyConv1d(_Lazy, convolution.Conv1d):
    """`Conv1d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -2


class LazyConv2d(_Lazy, convolution.Conv2d):
    """`Conv2d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -3


class LazyConv3d(_Lazy, convolution.Conv3d):
    """`Conv3d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -4


class LazyConvTranspose1d(_Lazy, convolution.ConvTranspose1d):
    """`ConvTranspose1d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -2


class LazyConvTranspose2d(_Lazy, convolution.ConvTranspose2d):
    """`ConvTranspose2d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -3


class LazyConvTranspose3d(_Lazy, convolution.ConvTranspose3d):
    """`ConvTranspose3d` without the argument `in_channels`, which its first input gives."""

    _size_name, _size_dim = "in_channels", -4


class LazyBatchNorm1d(_Lazy, normalization.BatchNorm1d):
    """`BatchNorm1d` without the argument `num_features`, which its first input gives."""

    _size_name, _size_dim = "num_features", 1


class LazyBatchNorm2d(_Lazy, normalization.BatchNorm2d):
    """`BatchNorm2d` without the argument `num_features`, which its first input gives."""

    _size_name, _size_dim = "num_features", 1


class LazyBatchNorm3d(_Lazy, normalization.BatchNorm3d):
    """`BatchNorm3d` without the argument `num_features`, which its first input gives."""

    _size_name, _size_dim = "num_features", 1
