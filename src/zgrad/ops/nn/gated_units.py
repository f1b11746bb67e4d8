"""Gated linear units."""

from collections.abc import Callable

from zgrad.backends import kernels
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record_joint, wrap_all
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.activations import gate_input, gelu, quick_gelu, relu, sigmoid, silu
from zgrad.ops.promotion import rounded_once
from zgrad.ops.shapes import common_shape, wrap_dim


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `dim`, times the sigmoid of its second half."""
    check_floats("glu", input)
    dim = wrap_dim("glu", dim, input.ndim)
    if not input.ndim or input.size(dim) % 2:
        raise RuntimeError(f"glu: dim {dim} of shape {list(input.shape)} cannot be halved")
    values, gate = input.split([input.size(dim) // 2] * 2, dim)
    return rounded_once(lambda x, y: x * sigmoid(gate_input(y)), values, gate)


def _gated(op: str, activation: Callable[[Tensor], Tensor], gate: Tensor, up: Tensor) -> Tensor:
    check_floats(op, gate, up)
    common_shape(op, gate._array.shape, array_of(op, up).shape)
    return rounded_once(lambda x, y: activation(x) * y, gate, up)


def reglu(gate: Tensor, up: Tensor) -> Tensor:
    """Compute `relu(gate) * up`, a gated activation.

    Args:
        gate: The floats that go through the activation, of any shape.
        up: The floats that multiply the result. They broadcast with `gate`.

    Returns:
        A tensor in the shape that `gate` and `up` broadcast to.

    Example:
        >>> F.reglu(zgrad.tensor([0.0, 2.0]), zgrad.tensor([5.0, 3.0]))
        tensor([0., 6.])
    """
    return _gated("reglu", relu, gate, up)


def geglu(gate: Tensor, up: Tensor, approximate: str = "none") -> Tensor:
    """Compute `gelu(gate) * up`, a gated activation.

    Args:
        gate: The floats that go through the activation, of any shape.
        up: The floats that multiply the result. They broadcast with `gate`.
        approximate: "none" for the exact GELU, or "tanh" for its approximation.

    Returns:
        A tensor in the shape that `gate` and `up` broadcast to.

    Example:
        >>> F.geglu(zgrad.tensor([0.0, 1.0]), zgrad.tensor([5.0, 2.0]))
        tensor([0.0000, 1.6827])
    """
    check_choice("geglu", "approximate", approximate, ("none", "tanh"))
    return _gated("geglu", lambda x: gelu(x, approximate), gate, up)


def quick_geglu(gate: Tensor, up: Tensor) -> Tensor:
    """Compute `quick_gelu(gate) * up`, a gated activation.

    Args:
        gate: The floats that go through the activation, of any shape.
        up: The floats that multiply the result. They broadcast with `gate`.

    Returns:
        A tensor in the shape that `gate` and `up` broadcast to.

    Example:
        >>> F.quick_geglu(zgrad.tensor([0.0, 1.0]), zgrad.tensor([5.0, 2.0]))
        tensor([0.0000, 1.6916])
    """
    return _gated("quick_geglu", quick_gelu, gate, up)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """Compute `silu(gate) * up`, the gated activation of Llama's feed-forward block.

    The forward pass and the backward pass each take one kernel.

    Args:
        gate: The floats that go through the activation, of any shape.
        up: The floats that multiply the result. They broadcast with `gate`.

    Returns:
        A tensor in the shape that `gate` and `up` broadcast to.

    Example:
        >>> F.swiglu(zgrad.tensor([0.0, 1.0]), zgrad.tensor([5.0, 2.0]))
        tensor([0.0000, 1.4621])
    """
    check_floats("swiglu", gate, up)
    common_shape("swiglu", gate._array.shape, up._array.shape)
    result = kernels.swiglu(gate._array, up._array)
    return record_joint("swiglu", result, _swiglu_backward, (gate, up), gate, up)


def lean_swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """`swiglu` of float32 operands that it rounds to bfloat16, and so saves in half the memory."""
    saved = gate.bfloat16(), up.bfloat16()
    result = kernels.swiglu(saved[0].float()._array, saved[1]._array)  # in the first's dtype
    return record_joint("swiglu", result, _lean_swiglu_backward, (gate, up), *saved)


def _lean_swiglu_backward(grad: Tensor, wanted: Wanted, gate: Tensor, up: Tensor) -> Grads:
    operands = (gate.float(), up.float()) if grad_mode.enabled else (gate, up)
    return _swiglu_backward(grad, wanted, *operands)


def _swiglu_backward(grad: Tensor, wanted: Wanted, gate: Tensor, up: Tensor) -> Grads:
    if grad_mode.enabled:
        return differentiate(lambda gate, up: silu(gate) * up, grad, wanted, (gate, up))
    return wrap_all(kernels.swiglu_backward(grad._array, gate._array, up._array))
