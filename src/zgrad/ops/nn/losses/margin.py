"""Losses that want a score or a distance to clear a margin. Targets of 1 and -1 give the side."""

from collections.abc import Callable

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_floats, checked_positions
from zgrad.ops.nn.activations import logsigmoid
from zgrad.ops.nn.losses.reduction import check_reduction, elementwise_loss, reduced
from zgrad.ops.nn.similarity import pairwise_distance
from zgrad.ops.promotion import common_dtype, widened
from zgrad.ops.shapes import check_broadcasts_to, common_shape
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.reductions import shrunk
from zgrad.ops.tensor.sequences import arange


def _check_alike(op: str, *inputs: Tensor) -> None:
    shapes = [array_of(op, x).shape for x in inputs]
    if len(set(map(len, shapes))) > 1:
        listed = [list(shape) for shape in shapes]
        raise RuntimeError(f"{op}: expected tensors of as many dimensions, got shapes {listed}")
    common_shape(op, *shapes)


@autocast_float32
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`"""
    op = "margin_ranking_loss"
    _check_alike(op, input1, input2, target)
    leads = widened(input1) - widened(input2)
    loss = elementwise_loss(
        op, lambda x, y: (margin - y * x).clamp(min=0), leads, target, reduction
    )
    return loss.to(common_dtype(input1, input2, target))


def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return where(y != 1, (margin - x).clamp(min=0), 0) + where(y != -1, x, 0)

    return elementwise_loss("hinge_embedding_loss", formula, input, target, reduction)


def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-target * input))`"""
    op = "soft_margin_loss"
    check_broadcasts_to(op, array_of(op, target).shape, array_of(op, input).shape)
    return elementwise_loss(op, lambda x, y: -logsigmoid(x * y), input, target, reduction)


def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of logits (..., classes), averaged over the classes."""
    op = "multilabel_soft_margin_loss"
    if weight is not None:
        common_shape(op, array_of(op, input).shape, array_of(op, weight).shape)

    def formula(x: Tensor, y: Tensor) -> Tensor:
        losses = (y - 1) * logsigmoid(-x) - y * logsigmoid(x)
        return (losses if weight is None else losses * weight).mean(-1)

    return elementwise_loss(op, formula, input, target, reduction)


@autocast_float32
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """For scores ([batch,] classes), the mean of `max(0, margin - input[target] + other) ** p`."""
    op = "multi_margin_loss"
    check_reduction(op, reduction)
    check_floats(op, input, weight)
    if p not in (1, 2):
        raise ValueError(f"{op}: p must be 1 or 2, got {p}")
    rows = widened(input if input.ndim > 1 else input.reshape(1, input.numel()))
    classes = rows.size(-1)
    numbers = checked_positions(op, target, classes, f"{classes} classes").flatten()
    if rows.ndim > 2 or target.ndim > 1 or len(numbers) != len(rows):
        raise RuntimeError(
            f"{op}: expected ([batch,] classes) and ([batch]),"
            f" got {describe(input)} and {describe(target)}"
        )
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"{op}: weight must have shape [{classes}], got {describe(weight)}")
    column = numbers.unsqueeze(1)
    shortfalls = (margin - rows.gather(1, column) + rows).relu() ** p
    losses = shortfalls.masked_fill(column == arange(classes), 0).mean(1)
    losses = losses if weight is None else losses * weight[numbers]
    return reduced(losses.view(target.shape), reduction).to(input.dtype)


@autocast_float32
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, *, reduction: str = "mean"
) -> Tensor:
    """For vectors ([batch,] width): `1 - cos` at a target of 1, `max(0, cos - margin)` at -1."""
    op = "cosine_embedding_loss"
    check_floats(op, input1, input2)
    _check_alike(op, input1, input2)
    if array_of(op, target).ndim > 1 or input1.ndim != target.ndim + 1:
        raise RuntimeError(
            f"{op}: expected inputs of ([batch,] width) and a target of ([batch]),"
            f" got {describe(input1)} and {describe(target)}"
        )
    a, b = (shrunk(x, (x.ndim - 1,))[0] for x in (input1, input2))
    cosines = (a * b).sum(-1) / (((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12)).sqrt()

    def formula(cos: Tensor, y: Tensor) -> Tensor:
        return where(y == 1, 1 - cos, 0) + where(y == -1, (cos - margin).clamp(min=0), 0)

    return elementwise_loss(op, formula, cosines, target, reduction).to(input1.dtype)


@autocast_float32
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`, by `pairwise_distance`.

    With `swap`, the negative's distance is to the nearer of the other two.
    """
    op, distance = "triplet_margin_loss", _distance(p, eps)
    return _triplet_loss(op, anchor, positive, negative, distance, margin, swap, reduction)


def _distance(p: float, eps: float) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: pairwise_distance(widened(a), widened(b), p, eps)


def _triplet_loss(
    op: str,
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    distance: Callable[[Tensor, Tensor], Tensor],
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    check_reduction(op, reduction)
    check_floats(op, anchor, positive, negative)
    _check_alike(op, anchor, positive, negative)
    if not margin > 0:
        raise ValueError(f"{op}: margin must be positive, got {margin}")
    apart = distance(anchor, negative)
    if swap:
        apart = apart.minimum(distance(positive, negative))
    losses = (margin + distance(anchor, positive) - apart).clamp(min=0)
    return reduced(losses, reduction).to(anchor.dtype)


@autocast_float32
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` by a distance of your own. The default is `pairwise_distance`."""
    op, distance = "triplet_margin_with_distance_loss", distance_function or _distance(2, 1e-6)
    return _triplet_loss(op, anchor, positive, negative, distance, margin, swap, reduction)


@autocast_float32
def multilabel_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """The hinge loss of each right class's score against each wrong one's, over the class count.

    Both are ([batch,] classes). A row of `target` lists the right classes, up to its first -1.
    """
    op = "multilabel_margin_loss"
    check_floats(op, input)
    check_reduction(op, reduction)
    if input.ndim > 2 or array_of(op, target).size != input.numel() or target.ndim > 2:
        raise RuntimeError(f"{op}: {describe(target)} is not a target for {describe(input)}")
    scores = widened(input if input.ndim else input.view(1))
    classes = scores.size(-1)
    listed = checked_positions(op, target.reshape(scores.shape) + 1, classes + 1, "the classes") - 1
    counts, labels = (listed < 0).cumsum(-1) == 0, listed.clamp(min=0)
    is_wrong = labels.new_zeros(labels.shape).scatter_add(-1, labels, counts.long()) == 0
    hinges = (1 - scores.gather(-1, labels).unsqueeze(-1) + scores.unsqueeze(-2)).relu()
    losses = where(counts.unsqueeze(-1) & is_wrong.unsqueeze(-2), hinges, 0).sum((-2, -1))
    return reduced(losses / classes, reduction).to(input.dtype)
