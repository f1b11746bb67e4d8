"""Cross-entropy and the negative log-likelihood of classes."""

from math import prod

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import record, recorded_parents
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import in_float32
from zgrad.ops.checks import array_of, array_or_none, check_floats, check_indices, check_probability
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.losses.reduction import check_reduction, reduced
from zgrad.ops.promotion import widened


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
    """Compute the cross-entropy of logits against class numbers or probabilities.

    Args:
        input: The logits, of shape (batch, classes, ...), with no softmax applied.
        target: Class numbers of shape (batch, ...), or probabilities in the shape of `input`.
        weight: A weight for each class, of shape (classes,), or None. With class numbers, the mean
            is then a weighted one.
        ignore_index: A class number whose positions count for nothing, not even in the mean's
            divisor.
        reduction: "mean" or "sum" for one number, or "none" for each loss on its own.
        label_smoothing: The share of each target's probability that is spread evenly over all the
            classes.

    Returns:
        A 0-d tensor, or with `reduction="none"` one of shape (batch, ...).

    Example:
        >>> logits = zgrad.tensor([[0.0, 0.0], [2.0, 0.0], [9.0, 0.0]])
        >>> F.cross_entropy(logits, zgrad.tensor([0, 0, -100]), reduction="none")
        tensor([0.6931, 0.1269, 0.0000])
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


def _composed(rows: Tensor, target: Tensor, weight: Tensor | None, ignored: int) -> Tensor:
    return _picked(widened(rows).log_softmax(1), target, weight, ignored)[0]


def _cross_entropy_backward(
    grad: Tensor, rows: Tensor, target: Tensor, weight: Tensor | None, stats: Array, ignored: int
) -> Tensor | None:
    if grad_mode.enabled:
        return differentiate(_composed, grad, [True], [rows], target, weight, ignored)[0]
    operands = grad._array, rows._array, target._array, array_or_none(weight), stats
    return wrap(kernels.cross_entropy_backward(*operands, ignored))
