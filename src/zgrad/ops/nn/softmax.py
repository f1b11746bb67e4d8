"""Softmax and its logarithm."""

import warnings
from collections.abc import Callable

from zgrad.backends import kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Output, record
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.checks import array_of, check_floats
from zgrad.ops.shapes import wrap_dim


def _along_dim(
    op: str,
    kernel: Callable[[Array], Array],
    rule: Callable[..., Tensor],
    input: Tensor,
    dim: int,
    dtype: DType | None,
) -> Tensor:
    """Apply a kernel that works on the last dimension."""
    dim = wrap_dim(op, dim, array_of(op, input).ndim)
    x = input.to(dtype=dtype)
    check_floats(op, x)
    if not x.ndim:
        return _along_dim(op, kernel, rule, x.view(1), 0, None).view(())
    if dim != x.ndim - 1:
        moved = _along_dim(op, kernel, rule, x.transpose(dim, -1), -1, None)
        return moved.transpose(dim, -1).contiguous()
    y = kernel(x._array)
    return record(op, y, rule, x, Output(y))


def _guessed_dim(op: str, input: Tensor) -> int:
    """PyTorch's rule, on which many older programs rely."""
    dim = int(array_of(op, input).ndim not in (0, 1, 3))
    warnings.warn(f"{op}: no dim was given, so dim={dim} is used, as in PyTorch", stacklevel=3)
    return dim


def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """Turn scores into probabilities, by scaling `exp(input)` to sum to 1 along a dimension.

    Large scores do not overflow.

    Args:
        input: Floats of any shape.
        dim: The dimension along which the results sum to 1. None warns, and makes a guess.
        dtype: A dtype to cast `input` to first.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> zgrad.tensor([[0.0, 0.0], [0.0, 1.0]]).softmax(-1)
        tensor([[0.5000, 0.5000],
                [0.2689, 0.7311]])
    """
    dim = _guessed_dim("softmax", input) if dim is None else dim
    return _along_dim("softmax", kernels.softmax, _softmax_backward, input, dim, dtype)


def _softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    if grad_mode.enabled:
        return y * (grad - (grad * y).sum(-1, keepdim=True))
    return wrap(kernels.softmax_backward(grad._array, y._array))


def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None) -> Tensor:
    """Compute the logarithm of `softmax`, which stays accurate where that would underflow.

    Args:
        input: Floats of any shape.
        dim: The dimension along which the probabilities sum to 1, as in `softmax`.
        dtype: A dtype to cast `input` to first.

    Returns:
        A tensor in the shape of `input`.

    Example:
        >>> zgrad.tensor([0.0, 200.0]).log_softmax(0)
        tensor([-200.,    0.])
    """
    dim = _guessed_dim("log_softmax", input) if dim is None else dim
    return _along_dim("log_softmax", kernels.log_softmax, _log_softmax_backward, input, dim, dtype)


def _log_softmax_backward(grad: Tensor, y: Tensor) -> Tensor:
    if grad_mode.enabled:
        return grad - y.exp() * grad.sum(-1, keepdim=True)
    return wrap(kernels.log_softmax_backward(grad._array, y._array))
