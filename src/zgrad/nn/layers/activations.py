"""Activations as modules."""

from zgrad.backends.dtypes import DType
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.init import constant_
from zgrad.nn.layers.linear import Linear
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module
from zgrad.nn.parameter import blank_parameter
from zgrad.ops.checks import Device, check_choice
from zgrad.ops.nn.spatial.windows import image_sizes


class _MaybeInPlace(Module):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace

    def extra_repr(self) -> str:
        return super().extra_repr() or ("inplace=True" if self.inplace else "")


class ReLU(_MaybeInPlace):
    """Applies `max(input, 0)` to each element of a tensor of any shape.

    Args:
        inplace: Whether to write the result into the input.

    Example:
        >>> nn.ReLU()(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([0., 0., 2.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.relu(input, self.inplace)


class LeakyReLU(Stateless):
    """`input` where it is positive, and `negative_slope * input` elsewhere."""

    _function = staticmethod(F.leaky_relu)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(**arguments_in(locals()))


class SiLU(_MaybeInPlace):
    """Applies `input * sigmoid(input)` to each element of a tensor of any shape.

    Args:
        inplace: Whether to write the result into the input.

    Example:
        >>> nn.SiLU()(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([-0.2689,  0.0000,  1.7616])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.silu(input, self.inplace)


class GELU(Module):
    """Multiplies each element by the standard normal distribution function at that element.

    It takes floats of any shape, and gives a tensor of the same shape.

    Args:
        approximate: "none" for the exact function, or "tanh" for its approximation.

    Example:
        >>> nn.GELU()(zgrad.tensor([-1.0, 0.0, 2.0]))
        tensor([-0.1587,  0.0000,  1.9545])
    """

    _shown = ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        check_choice("GELU", "approximate", approximate, ("none", "tanh"))
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        return F.gelu(input, self.approximate)


class Sigmoid(Module):
    """`1 / (1 + exp(-input))`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.sigmoid(input)


class Tanh(Module):
    """The hyperbolic tangent."""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanh(input)


class _AlongDim(Stateless):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(**arguments_in(locals()))


class Softmax(_AlongDim):
    """`exp(input)`, scaled to sum to 1 along `dim`."""

    _function = staticmethod(F.softmax)


class LogSoftmax(_AlongDim):
    """The logarithm of the softmax along `dim`."""

    _function = staticmethod(F.log_softmax)


class SwiGLU(Module):
    """Llama's feed-forward block, `down_proj(silu(gate_proj(input)) * up_proj(input))`.

    Call it with an `input` of shape (..., features). The result has the same shape.

    Args:
        features: The width of the input and of the result.
        hidden_features: The width between the projections.
        bias: Whether each of the three linear layers has a bias.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> block = nn.SwiGLU(8, 32)
        >>> block(zgrad.randn(2, 5, 8)).shape
        zgrad.Size([2, 5, 8])
        >>> block.gate_proj.weight.shape
        zgrad.Size([32, 8])
    """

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


class _Exponential(Stateless):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(**arguments_in(locals()))


class ELU(_Exponential):
    """`input` where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""

    _function = staticmethod(F.elu)


class CELU(_Exponential):
    """`input` where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""

    _function = staticmethod(F.celu)


class SELU(_MaybeInPlace):
    """`1.0507 * elu(input, 1.6733)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.selu(input, self.inplace)


class Mish(_MaybeInPlace):
    """`input * tanh(softplus(input))`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.mish(input, self.inplace)


class Hardsigmoid(_MaybeInPlace):
    """`input / 6 + 1 / 2`, limited to [0, 1]."""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardsigmoid(input, self.inplace)


class Hardswish(_MaybeInPlace):
    """`input * hardsigmoid(input)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.hardswish(input, self.inplace)


class ReLU6(_MaybeInPlace):
    """Limits each element to [0, 6]."""

    def forward(self, input: Tensor) -> Tensor:
        return F.relu6(input, self.inplace)


class Hardtanh(Stateless):
    """Limits each element to [min_val, max_val]."""

    _function = staticmethod(F.hardtanh)

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(**arguments_in(locals()))


class Softplus(Stateless):
    """`log(1 + exp(beta * input)) / beta`; or `input`, where `beta * input` passes `threshold`."""

    _function = staticmethod(F.softplus)

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(**arguments_in(locals()))


class Softsign(Module):
    """`input / (1 + |input|)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.softsign(input)


class LogSigmoid(Module):
    """The logarithm of the sigmoid."""

    def forward(self, input: Tensor) -> Tensor:
        return F.logsigmoid(input)


class QuickGELU(Module):
    """Applies `input * sigmoid(1.702 * input)`, the approximation of GELU that CLIP uses.

    Call it with an `input` of any shape. The result has the same shape.

    Example:
        >>> nn.QuickGELU()(zgrad.tensor([-1.0, 0.0, 1.0]))
        tensor([-0.1542,  0.0000,  0.8458])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.quick_gelu(input)


class GLU(Stateless):
    """The first half of `dim`, times the sigmoid of its second half."""

    _function = staticmethod(F.glu)

    def __init__(self, dim: int = -1) -> None:
        super().__init__(**arguments_in(locals()))


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one slope for each channel. They start at `init`."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank_parameter(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)


class _Shrink(Stateless):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(**arguments_in(locals()))


class Hardshrink(_Shrink):
    """Zero for each element that is within `lambd` of zero."""

    _function = staticmethod(F.hardshrink)


class Softshrink(_Shrink):
    """Moves each element towards zero by `lambd`, but not past zero."""

    _function = staticmethod(F.softshrink)


class Tanhshrink(Module):
    """`input - tanh(input)`"""

    def forward(self, input: Tensor) -> Tensor:
        return F.tanhshrink(input)


class Threshold(Stateless):
    """`value` for each element that is at most `threshold`."""

    _function = staticmethod(F.threshold)

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(**arguments_in(locals()))


class RReLU(_MaybeInPlace):
    """`LeakyReLU` with random slopes between the bounds in training, and else their mean."""

    _shown = ("lower", "upper", "inplace")

    def __init__(self, lower: float = 1 / 8, upper: float = 1 / 3, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.lower, self.upper = lower, upper

    def forward(self, input: Tensor) -> Tensor:
        return F.rrelu(input, self.lower, self.upper, self.training, self.inplace)


class Softmin(_AlongDim):
    """`softmax(-input, dim)`"""

    _function = staticmethod(F.softmin)


class Softmax2d(Module):
    """The softmax over the channels of ([batch,] channels, height, width)."""

    def forward(self, input: Tensor) -> Tensor:
        image_sizes("Softmax2d", input, 2)
        return F.softmax(input, -3)
