"""Losses. `reduction` is "mean", "sum", or "none" for a loss at each position."""

import warnings
from collections.abc import Callable
from math import prod

from zgrad.autograd.engine import differentiate
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.checks import (
    array_of,
    array_or_none,
    check_choice,
    check_floats,
    check_indices,
    check_probability,
    common_shape,
)
from zgrad.autograd.ops.precision import in_float32
from zgrad.autograd.ops.promotion import promote_to_tensors, widened
from zgrad.autograd.ops.reductions import sum_over
from zgrad.autograd.tape import record, recorded_parents
from zgrad.autograd.tensor import Tensor, describe, wrap
from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Array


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


def regression_loss(
    op: str,
    penalty: Callable[[Tensor], Tensor],
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    *,
    weighted_mean: bool = True,
) -> Tensor:
    """A penalty on each error, times `weight`. A `weighted_mean` divides by the weights' sum."""
    if weight is not None and array_of(op, weight).shape != array_of(op, input).shape:
        raise ValueError(
            f"{op}: weight must have the input's shape {list(input.shape)}, got {describe(weight)}"
        )

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = penalty(x - y) if weight is None else penalty(x - y) * weight
        if weight is None or reduction != "mean" or not weighted_mean:
            return losses
        return reduced(losses, reduction, weight)

    loss = elementwise_loss(op, formula, input, target, reduction)
    if input.shape != target.shape:
        shapes = f"{list(input.shape)} and {list(target.shape)}"
        warnings.warn(f"{op}: shapes {shapes} differ, and are broadcast", stacklevel=3)
    return loss


def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`(input - target) ** 2`. With `weight`, in the input's shape, the mean is a weighted one."""
    return regression_loss("mse_loss", lambda error: error**2, input, target, reduction, weight)


def _class_rows(op: str, input: Tensor, weight: Tensor | None) -> Tensor:
    """(classes), (batch, classes) or (batch, classes, ...) as (positions, classes)."""
    check_floats(op, input, weight)
    if not input.ndim:
        raise RuntimeError(f"{op}: the input needs a dimension of classes, got {describe(input)}")
    moved = input.movedim(1, -1) if input.ndim > 2 else input
    *positions, classes = moved._array.shape
    if weight is not None and (weight.shape != (classes,) or recorded_parents((weight,))):
        raise RuntimeError(
            f"{op}: weight must have shape [{classes}] and not require grad, got {describe(weight)}"
        )
    return moved if moved.ndim == 2 else moved.reshape(prod(positions), classes)


def _position_shape(input: Tensor) -> tuple[int, ...]:
    shape = input._array.shape
    return shape[:1] + shape[2:] if len(shape) > 1 else ()


def _class_numbers(op: str, input: Tensor, target: Tensor, classes: int, ignored: int) -> Tensor:
    array = array_of(op, target)
    if target.dtype not in (dtypes.int64, dtypes.uint8) or array.shape != _position_shape(input):
        raise RuntimeError(
            f"{op}: an input of shape {list(input.shape)} needs a target of int64"
            f" {list(_position_shape(input))}, got {describe(target)}"
        )
    target = (target if target.ndim == 1 else target.flatten()).long()
    check_indices(op, target._array, 0, classes, f"{classes} classes", ignored)
    return target


def _picked(
    rows: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> tuple[Tensor, Tensor]:
    """Each row's weighted negative log-probability, and its weight."""
    counts = target != ignored
    classes = target.where(counts, 0)
    shares = counts.to(rows.dtype) if weight is None else weight[classes].where(counts, 0)
    losses = -widened(rows.gather(1, classes.unsqueeze(1)).squeeze(1)) * shares
    return losses.where(counts, 0), shares


def _shaped(losses: Tensor, shares: Tensor | None, input: Tensor, reduction: str) -> Tensor:
    result = reduced(losses, reduction, shares)
    return result.view(_position_shape(input)) if reduction == "none" else result


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`cross_entropy` for an input of log-probabilities and a target of class numbers."""
    if context.autocast:
        input, target, weight = in_float32((input, target, weight))
    check_reduction("nll_loss", reduction)
    rows = _class_rows("nll_loss", input, weight)
    numbers = _class_numbers("nll_loss", input, target, rows.size(1), ignore_index)
    return _shaped(*_picked(rows, numbers, weight, ignore_index), input, reduction).to(rows.dtype)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy of logits (batch, classes, ...) against a target.

    The target holds class numbers (batch, ...), or probabilities in the input's shape. `weight`
    (classes) weights the classes. Positions whose number is `ignore_index` count for nothing.
    """
    op = "cross_entropy"
    # Alone, the kernel reads half precision as it is, which spares a wide copy of the logits.
    is_plain = weight is None and not label_smoothing and array_of(op, target).dtype.kind in "iu"
    if context.autocast and not is_plain:
        input, target, weight = in_float32((input, target, weight))
    check_reduction(op, reduction)
    check_probability(op, label_smoothing)
    rows = _class_rows(op, input, weight)
    classes = rows._array.shape[1]
    if array_of(op, target).shape == input._array.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise RuntimeError(f"{op}: ignore_index needs a target of class numbers")
        floor = label_smoothing / max(classes, 1)
        chances = widened(_class_rows(op, target, None)) * (1 - label_smoothing) + floor
        loss = _shaped(_expected_surprise(rows, chances, weight), None, input, reduction)
        return loss.to(dtypes.promote_types(input.dtype, target.dtype))

    numbers = _class_numbers(op, input, target, classes, ignore_index)
    operands = rows._array, numbers._array, array_or_none(weight)
    values, shares, stats = kernels.cross_entropy(*operands, ignore_index)
    saved = rows, numbers, weight, stats, ignore_index
    losses = record(op, values, _cross_entropy_backward, rows, *saved)
    if label_smoothing:
        uniform = _expected_surprise(rows, 1 / max(classes, 1), weight)
        uniform = uniform.where(numbers != ignore_index, 0)
        losses = losses * (1 - label_smoothing) + uniform * label_smoothing
    loss = _shaped(losses, wrap(shares), input, reduction)
    return loss if context.autocast else loss.to(rows.dtype)


def _expected_surprise(rows: Tensor, chances: Tensor | float, weight: Tensor | None) -> Tensor:
    chances = chances if weight is None else chances * widened(weight)
    return -(widened(rows).log_softmax(1) * chances).sum(1)


def _cross_entropy_composed(
    rows: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> Tensor:
    return _picked(widened(rows).log_softmax(1), target, weight, ignored)[0]


def _cross_entropy_backward(
    grad: Tensor, rows: Tensor, target: Tensor, weight: Tensor | None, stats: Array, ignored: int
) -> Tensor | None:
    if grad_mode.enabled:
        return differentiate(
            _cross_entropy_composed, grad, [True], [rows], target, weight, ignored
        )[0]
    operands = grad._array, rows._array, target._array, array_or_none(weight), stats
    return wrap(kernels.cross_entropy_backward(*operands, ignored))
