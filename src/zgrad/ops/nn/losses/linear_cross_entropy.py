"""An output layer and its cross-entropy as one op, so that the whole of the logits never exists.

Rows go through in chunks. A chunk's logits give its losses and, at once, its share of both
gradients, so backward has only to scale those: the same three products as the unfused op.
"""

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context, in_phase
from zgrad.backends.int8_matrix import Int8Matrix, Rounding, weight_gradient
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array, adopt, empty
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Grads, Wanted, record_joint, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_like, lowered
from zgrad.ops.checks import array_of, check_floats, check_indices
from zgrad.ops.composition import differentiate
from zgrad.ops.nn import linear_weights
from zgrad.ops.nn.embedding import embedding
from zgrad.ops.nn.linear import linear
from zgrad.ops.nn.losses.classification import cross_entropy
from zgrad.ops.tensor.creation import zeros, zeros_like

IGNORED = -100
# Each chunk packs the whole weight again, so chunks of fewer rows than this allows cost speed.
CHUNK_LOGITS = 1 << 24  # of float32; twice as many of bfloat16

_OP = "linear_cross_entropy"

# Some classes (count), and what is added to their rows of the weight (count, width). So those can
# learn, with no gradient for all the rest.
Added = tuple[Tensor, Tensor]


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    divisor: float | None = None,
    added: Added | None = None,
) -> Tensor:
    """The summed cross-entropy of `linear(input, weight)`, over `divisor` or the targets' count.

    (..., width), (classes, width), int64 (...) -> (). A row whose target is IGNORED costs nothing.
    """
    check_floats(_OP, input, None if context.autocast or weight.is_compressed else weight)
    shape, targets = input._array.shape, array_of(_OP, target)
    fits = weight.ndim == 2 and shape == (*targets.shape, weight.size(1))
    if not fits or target.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{_OP}: expected (..., width), (classes, width) and int64 (...); got"
            f" {describe(input)}, {describe(weight)} and {describe(target)}"
        )
    is_recorded = context.recorder is not None  # then any row may count in a later step
    if is_recorded and divisor is None:
        count = (target != IGNORED).sum()
        # Without a target, the loss is NaN but its gradient zero.
        total = linear_cross_entropy(input, weight, target, 1, added)
        return total / count.clamp(min=1) + 0 / count
    classes = target.flatten().clone()._array
    check_indices(_OP, classes, 0, len(weight), f"{len(weight)} classes", IGNORED)
    rows = input.reshape(len(classes), shape[-1])
    if not is_recorded and len(counted := np.flatnonzero(classes != IGNORED)) < len(classes):
        rows = embedding(wrap(adopt(counted.astype(classes.dtype))), rows)
        classes = adopt(classes[counted])
    rows, weight, added = _as_multiplied(rows, weight, added)
    divisor = len(classes) if divisor is None else divisor
    operands = (rows, weight, added[1]) if added else (rows, weight)
    wanted = [parent is not None for parent in recorded_parents(operands) or [None] * len(operands)]
    options = classes, divisor, Rounding.of(rows._array, *weight.shape)
    loss, grads = _loss_and_gradients(rows, weight, added, *options, wanted)
    saved = rows, linear_weights.held(weight), *options, grads, *(added or ())
    return record_joint(_OP, loss, _backward, operands, *saved)


def linear_row_losses(
    input: Tensor, weight: Tensor, target: Tensor, added: Added | None = None
) -> Tensor:
    """As `linear_cross_entropy`, with no sum: (rows, width), (classes, width), (rows) -> (rows).

    The weight's gradient depends on what each row turns out to count for. So if that is wanted,
    backward computes the logits again.
    """
    classes = target.clone()._array
    check_indices(_OP, classes, 0, len(weight), f"{len(weight)} classes", IGNORED)
    rows, weight, added = _as_multiplied(input, weight, added)
    losses = empty((len(rows),), dtypes.promote_types(rows.dtype, dtypes.float32)._numpy)
    options = classes, 1, Rounding.of(rows._array, *weight.shape)
    wanted = bool(recorded_parents([rows])), False, False
    unit = _loss_and_gradients(rows, weight, added, *options, wanted, row_losses=losses)[1][0]
    operands = (rows, weight, added[1]) if added else (rows, weight)
    saved = rows, linear_weights.held(weight), classes, options[2], unit, *(added or ())
    return record_joint("linear_row_losses", losses, _rows_backward, operands, *saved)


def _as_multiplied(
    rows: Tensor, weight: Tensor, added: Added | None
) -> tuple[Tensor, Tensor, Added | None]:
    if context.autocast is dtypes.bfloat16:
        rows = lowered(rows)
    elif rows.dtype in dtypes.HALVES:
        rows, weight = rows.float(), weight if weight.is_compressed else weight.float()
    return rows, weight, added and (added[0], added[1].to(rows.dtype))


def _loss_and_gradients(
    rows: Tensor,
    weight: Tensor,
    added: Added | None,
    classes: Array,
    divisor: float,
    rounding: Rounding | None,
    wanted: Wanted,
    row_losses: Array | None = None,
    shares: Tensor | None = None,
) -> tuple[Array, list[Array | None]]:
    """It fills `row_losses`. `shares` (rows, 1) weigh the rows in all gradients but their own."""
    x, matrix = rows._array, linear_weights.matrix_of(weight, rounding)
    weighed = x if shares is None else (rows * shares).to(rows.dtype)._array
    # A row of the logits' gradient sums to zero.
    for_gradient = matrix.centered if isinstance(matrix, Int8Matrix) else matrix
    total = zeros((), dtype=dtypes.promote_types(rows.dtype, dtypes.float32))
    grad_x = empty(x.shape, x.dtype) if wanted[0] else None
    grad_weight = zeros_like(weight)._array if wanted[1] and not len(x) else None
    grad_added = [zeros_like(added[1])._array] if added else []
    most_logits = CHUNK_LOGITS * (2 if rows.dtype is dtypes.bfloat16 else 1)
    chunks = -(-len(x) // max(1, most_logits // len(matrix)))
    factor = 1 / (divisor or 1)
    for chunk in range(chunks):
        part = slice(len(x) * chunk // chunks, len(x) * (chunk + 1) // chunks)
        logits = linear_weights.linear_product(x[part], matrix)
        if added:
            wrap(logits).index_add_(
                1, added[0], wrap(linear_weights.linear_product(x[part], added[1]._array))
            )
        if any(wanted):
            losses = kernels.cross_entropy_gradient_(logits, classes[part], factor, IGNORED)
        else:
            losses = kernels.cross_entropy(logits, classes[part], None, IGNORED)[0]
        total += wrap(losses).sum()
        if row_losses is not None:
            kernels.copy(row_losses[part], losses)
        with in_phase("backward"):
            if grad_x is not None:
                kernels.copy(grad_x[part], linear_weights.gradient_product(logits, for_gradient))
            if rounding and wanted[1]:
                grad_weight = weight_gradient(logits, weighed[part], grad_weight)
            elif grad_weight is not None:
                kernels.add_matmul_(grad_weight, logits.T, weighed[part])
            elif wanted[1]:
                grad_weight = linear_weights.gradient_product(logits.T, weighed[part], weight.dtype)
            if added and any(wanted):
                theirs = wrap(logits).index_select(1, added[0])._array
                kernels.add_matmul_(grad_added[0], theirs.T, weighed[part])
                if grad_x is not None:
                    kernels.add_matmul_(grad_x[part], theirs, added[1]._array)
        del logits  # or two chunks would be alive at once
    return (total / divisor)._array, [grad_x, grad_weight, *grad_added]


def _backward(
    grad: Tensor,
    wanted: Wanted,
    rows: Tensor,
    saved_weight: linear_weights.Weight,
    classes: Array,
    divisor: float,
    rounding: Rounding | None,
    ready: list[Array | None],
    *saved_added: Tensor,
) -> Grads:
    weight = linear_weights.as_tensor(saved_weight)
    added = (saved_added[0], saved_added[1]) if saved_added else None

    if grad_mode.enabled:
        each = (grad / (divisor or 1)).expand(len(rows))
        return _differentiated(each, wanted, rows, weight, added, classes)
    # The first pass gives forward's arrays away, so a pass over a retained graph makes its own.
    options = classes, divisor, rounding, wanted
    grads = wrap_all(ready or _loss_and_gradients(rows, weight, added, *options)[1])
    ready.clear()
    arrays = [unit._array for unit in grads if unit is not None]
    on_host(_scale_, *arrays, grad._array, writes=len(arrays))
    return grads


def _rows_backward(
    grad: Tensor,
    wanted: Wanted,
    rows: Tensor,
    saved_weight: linear_weights.Weight,
    classes: Array,
    rounding: Rounding | None,
    unit: Array | None,
    *saved_added: Tensor,
) -> Grads:
    """`unit` has the gradient of each row's loss by that row."""
    weight = linear_weights.as_tensor(saved_weight)
    added = (saved_added[0], saved_added[1]) if saved_added else None
    if grad_mode.enabled:
        return _differentiated(grad, wanted, rows, weight, added, classes)
    shares, others = grad[:, None], list[Array | None]([None] * len(wanted))
    if any(wanted[1:]):
        options = classes, 1, rounding, [False, *wanted[1:]]
        others = _loss_and_gradients(rows, weight, added, *options, shares=shares)[1]
    return [None if unit is None else wrap(unit) * shares, *wrap_all(others[1:])]


def _differentiated(
    grad: Tensor, wanted: Wanted, rows: Tensor, weight: Tensor, added: Added | None, classes: Array
) -> Grads:
    """From the gradient of each row's loss, by ops that can be differentiated in turn."""

    def composed(rows: Tensor, weight: Tensor, *more: Tensor) -> Tensor:
        logits = linear(rows, weight)
        if added:
            logits = logits.index_add(1, added[0], linear(rows, *more))
        return cross_entropy(logits, wrap(classes), reduction="none")

    with autocast_like(rows):
        return differentiate(composed, grad, wanted, (rows, weight, *(added or ())[1:]))


def _scale_(*arrays: Array) -> None:
    """By the last, which is usually 1."""
    if (factor := wrap(arrays[-1]).item()) != 1:
        for array in arrays[:-1]:
            kernels.mul_(array, factor)
