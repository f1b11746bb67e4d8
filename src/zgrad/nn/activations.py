"""Activations as modules."""

from zgrad.autograd.ops.checks import check_choice
from zgrad.autograd.ops.creation import Device
from zgrad.autograd.tensor import Tensor
from zgrad.backends.dtypes import DType
from zgrad.nn import functional as F
from zgrad.nn.layers import Linear
from zgrad.nn.module import Module


class MaybeInPlace(Module):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class ReLU(MaybeInPlace):
    """`max(input, 0)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class LeakyReLU(MaybeInPlace):
    """`input` where it is positive, and `negative_slope * input` elsewhere."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope

    def forward(self, input: Tensor) -> Tensor:
        return F.leaky_relu(input, self.negative_slope, self.inplace)

    def extra_repr(self) -> str:
        return self._settings("negative_slope", "inplace")


class SiLU(MaybeInPlace):
    """`input * sigmoid(input)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class GELU(Module):
    """`input` times the normal distribution function: exact, or approximated with "tanh"."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        check_choice("GELU", "approximate", approximate, ("none", "tanh"))
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)

    def extra_repr(self) -> str:
        return self._settings("approximate")


class Sigmoid(Module):
    """`1 / (1 + exp(-input))`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class _AlongDim(Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def extra_repr(self) -> str:
        return self._settings("dim")


class Softmax(_AlongDim):
    """`exp(input)`, scaled to sum to 1 along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.softmax(input, self.dim)


class LogSoftmax(_AlongDim):
    """The logarithm of the softmax along `dim`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.log_softmax(input, self.dim)


class SwiGLU(Module):
    """Llama's feed-forward block, `down(silu(gate(x)) * up(x))`: (..., features) to the same."""

    def __init__(
        self,
        features: int,
        hidden_features: int,
        bias: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.gate_proj = Linear(features, hidden_features, bias, device, dtype)
        self.up_proj = Linear(features, hidden_features, bias, device, dtype)
        self.down_proj = Linear(hidden_features, features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = self.down_proj(F.swiglu(self.gate_proj(input), self.up_proj(input)))
        return result
