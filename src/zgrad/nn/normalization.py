"""Layers that normalise the trailing `normalized_shape` of their input."""

from zgrad.autograd.ops.checks import new_shape
from zgrad.autograd.ops.creation import Device, Sizes
from zgrad.autograd.tensor import Tensor
from zgrad.backends.dtypes import DType
from zgrad.nn import functional as F
from zgrad.nn import init
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter


class _Norm(Module):
    weight: Parameter | None

    def __init__(
        self,
        shape: Sizes,
        affine: bool,
        present: dict[str, bool],
        device: Device,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = new_shape(type(self).__name__, (shape,))
        self.elementwise_affine = affine
        for name, wanted in present.items():
            self.register_parameter(name, blank_parameter(shape, device, dtype) if wanted else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set the weight to 1, and any bias to 0."""
        for name, parameter in self.named_parameters(recurse=False):
            init.constant_(parameter, 1 if name == "weight" else 0)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}"


class LayerNorm(_Norm):
    """`(input - mean) / sqrt(variance + eps) * weight + bias`"""

    bias: Parameter | None

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        present = {"weight": elementwise_affine, "bias": elementwise_affine and bias}
        super().__init__(normalized_shape, elementwise_affine, present, device, dtype)
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """`input / sqrt(mean(input ** 2) + eps) * weight`"""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        present = {"weight": elementwise_affine}
        super().__init__(normalized_shape, elementwise_affine, present, device, dtype)
        self.eps = eps

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)
