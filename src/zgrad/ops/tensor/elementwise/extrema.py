"""The larger or the smaller of each pair, and clamping."""

from zgrad.backends import kernels
from zgrad.backends.dtypes import iinfo
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor
from zgrad.ops.promotion import Operand, check_operands, is_beyond, promote_to_tensors
from zgrad.ops.tensor.elementwise.comparison import where


def maximum(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, or NaN if either is. A tie shares the gradient equally."""
    a, b = promote_to_tensors("maximum", input, other)
    result = kernels.maximum(a._array, b._array)
    return record_joint("maximum", result, _winner_backward, (a, b), a, b)


def minimum(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient equally."""
    a, b = promote_to_tensors("minimum", input, other)
    result = kernels.minimum(a._array, b._array)
    return record_joint("minimum", result, _winner_backward, (a, b), b, a)


def _winner_backward(grad: Tensor, wanted: Wanted, left: Tensor, right: Tensor) -> Grads:
    """The first input wins where `left` is the larger."""
    shared = where(left == right, grad / 2, grad)
    return (
        where(left < right, 0, shared) if wanted[0] else None,
        where(left > right, 0, shared) if wanted[1] else None,
    )


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """The larger of each pair, ignoring NaN. A tie goes to `input`."""
    a, b = promote_to_tensors("fmax", input, other)
    return where((a >= b) | b.isnan(), a, b)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """The smaller of each pair, ignoring NaN. A tie goes to `input`."""
    a, b = promote_to_tensors("fmin", input, other)
    return where((a <= b) | b.isnan(), a, b)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to the range from `min` to `max`.

    An element that equals a bound keeps its gradient. At least one bound must be given.

    Args:
        input: A tensor of any shape.
        min: The lower bound, as a number or a tensor that broadcasts with `input`, or None.
        max: The upper bound, of the same kind.

    Returns:
        A new tensor in the shape that they all broadcast to.

    Example:
        >>> zgrad.tensor([-5, 2, 9]).clamp(0, 6)
        tensor([0, 2, 6])
    """
    if min is None and max is None:
        raise RuntimeError("clamp: at least one of min and max must be given")
    check_operands("clamp", input, *(bound for bound in (min, max) if bound is not None))
    clamped = input
    for bound, kernel in ((min, kernels.maximum), (max, kernels.minimum)):
        if bound is not None:
            if isinstance(clamped, Tensor) and is_beyond(clamped.dtype, bound):
                if (bound > 0) == (kernel is kernels.maximum):
                    raise RuntimeError(f"clamp: {bound} does not fit in {clamped.dtype}")
                bound = iinfo(clamped.dtype).max if bound > 0 else iinfo(clamped.dtype).min
            x, edge = promote_to_tensors("clamp", clamped, bound)
            ordered = (x, edge) if kernel is kernels.maximum else (edge, x)
            limited = kernel(x._array, edge._array)
            clamped = record_joint("clamp", limited, _clamp_backward, (x, edge), *ordered)
    return clamped


def _clamp_backward(grad: Tensor, wanted: Wanted, left: Tensor, right: Tensor) -> Grads:
    """The input is within the bound where `left` is at least `right`."""
    return (
        where(left >= right, grad, 0) if wanted[0] else None,
        where(left < right, grad, 0) if wanted[1] else None,
    )


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """`clamp(input, min=min)`"""
    check_operands("clamp_min", input, min)
    return clamp(input, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """`clamp(input, max=max)`"""
    check_operands("clamp_max", input, max)
    return clamp(input, max=max)
