"""Linear and bilinear layers."""

from typing import Any

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter, draw_uniformly
from zgrad.ops.checks import Device


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        return input


class Linear(Module):
    """Computes `input @ weight.T + bias`.

    It takes a tensor of shape (..., in_features), and gives one of shape (..., out_features).
    `weight` is of shape (out_features, in_features). Both parameters start uniform within
    `1 / sqrt(in_features)` of zero.

    Args:
        in_features: The width of the input.
        out_features: The width of the result.
        bias: Whether there is a `bias`, of shape (out_features,).
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> layer = nn.Linear(4, 3)
        >>> layer(zgrad.ones(2, 5, 4)).shape
        zgrad.Size([2, 5, 3])
    """

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.weight = blank_parameter((out_features, in_features), device, dtype)
        self.register_parameter(
            "bias", blank_parameter(out_features, device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights and any biases anew."""
        draw_uniformly(self.parameters(recurse=False), self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self._settings('in_features', 'out_features')}, bias={self.bias is not None}"


class Bilinear(Module):
    """(..., in1_features), (..., in2_features) -> (..., out_features), linear in each input.

    Both parameters start uniform within 1 / sqrt(in1_features) of zero.
    """

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.weight = blank_parameter((out_features, in1_features, in2_features), device, dtype)
        self.register_parameter(
            "bias", blank_parameter(out_features, device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the weights and any biases anew."""
        draw_uniformly(self.parameters(recurse=False), self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = self._settings("in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"
