"""Gated linear units. `swiglu`, which has a kernel of its own, is among the activations."""

from collections.abc import Callable

from zgrad.autograd.ops.activations import gelu, relu, sigmoid
from zgrad.autograd.ops.checks import array_of, check_choice, check_floats, common_shape, wrap_dim
from zgrad.autograd.ops.promotion import rounded_once
from zgrad.autograd.ops.rectifiers import quick_gelu
from zgrad.autograd.tensor import Tensor


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of its second half."""
    check_floats("glu", input)
    dim = wrap_dim("glu", dim, input.ndim)
    if not input.ndim or input.size(dim) % 2:
        raise RuntimeError(f"glu: dim {dim} of shape {list(input.shape)} cannot be halved")
    values, gate = input.split([input.size(dim) // 2] * 2, dim)
    return rounded_once(lambda x, y: x * sigmoid(y), values, gate)


def _gated(op: str, activation: Callable[[Tensor], Tensor], gate: Tensor, up: Tensor) -> Tensor:
    check_floats(op, gate, up)
    common_shape(op, gate._array.shape, array_of(op, up).shape)
    return rounded_once(lambda x, y: activation(x) * y, gate, up)


def reglu(gate: Tensor, up: Tensor) -> Tensor:
    """`relu(gate) * up`"""
    return _gated("reglu", relu, gate, up)


def geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    """`gelu(gate, approximate) * up`"""
    check_choice("geglu", "approximate", approximate, ("none", "tanh"))
    return _gated("geglu", lambda x: gelu(x, approximate), gate, up)


def quick_geglu(gate: Tensor, up: Tensor) -> Tensor:
    """`quick_gelu(gate) * up`"""
    return _gated("quick_geglu", quick_gelu, gate, up)
