"""What all losses share. `reduction` is "mean", "sum", or "none" for a loss at each position."""

from collections.abc import Callable

from zgrad.backends.context import context
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import in_float32
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.promotion import promote_to_tensors, widened
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.reductions import sum_over


def check_reduction(op: str, reduction: str) -> None:
    check_choice(op, "reduction", reduction, ("mean", "sum", "none"))


def reduced(losses: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """The mean is over `shares`, if given: each position's weight."""
    if reduction == "none":
        return losses
    wide = widened(losses)
    if reduction == "sum" or shares is None:
        total = wide.sum() if reduction == "sum" else wide.mean()
    else:  # over a power of two, which rounds nothing and keeps either sum from overflowing
        room, parts = 2.0 ** losses.numel().bit_length(), (wide, shares.to(wide.dtype))
        total, share = (sum_over(x, tuple(range(x.ndim)), False, room) for x in parts)
        total = total / share
    return total if wide is losses else total.to(losses.dtype)


def elementwise_loss(
    op: str, formula: Callable[[Tensor, Tensor], Tensor], input: Tensor, target: Tensor, how: str
) -> Tensor:
    """The formula gets both operands in one dtype, of at least single precision."""
    if context.autocast:
        input, target = in_float32((input, target))
    check_reduction(op, how)
    common_shape(op, array_of(op, input).shape, array_of(op, target).shape)
    x, y = promote_to_tensors(op, input, target)
    check_floats(op, x)
    return reduced(formula(widened(x), widened(y)), how).to(x.dtype)
