"""One direction of one recurrent layer, as a single node of the tape.

The input's product for all steps comes in ready made. Each step then takes a product with the
hidden state and one kernel for its gates. Backward retraces the steps, and leaves the weight's
gradient to one product over all of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import bfloat16
from zgrad.backends.storage import Array, Shape, broadcast_view, empty
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import Fork, Grads, Wanted, recorded_parents, wrap_all
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.autocasting import lowered
from zgrad.ops.checks import array_or_none
from zgrad.ops.composition import differentiate
from zgrad.ops.nn.linear import linear
from zgrad.ops.nn.linear_weights import gradient_product
from zgrad.ops.tensor.creation import fill_array, zeros_like
from zgrad.ops.tensor.joining import cat, stack

GATES = {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}


class Operands(NamedTuple):
    projected: Tensor  # (steps, batch, gates * width)
    hidden: Tensor | None  # (batch, outputs); None for zeros
    cell: Tensor | None  # (batch, width), for an LSTM; None for zeros
    weight: Tensor  # (gates * width, outputs)
    bias: Tensor | None  # a GRU's; the others' is part of `projected`
    projection: Tensor | None  # (outputs, width), which an LSTM may have; else those are equal


class _Step(NamedTuple):
    """What backward needs of one step."""

    old_hidden: Array
    old_cell: Array
    gates: Array
    unprojected: Array


def _zeros(shape: Shape, like: Array) -> Array:
    row = empty(shape[-1:], like.dtype)
    fill_array("recur", row, 0)
    return broadcast_view(row, shape)


def _array_or_zeros(tensor: Tensor | None, shape: Shape, like: Array) -> Array:
    return _zeros(shape, like) if tensor is None else tensor._array


def _stacked(arrays: Sequence[Array], like: Array) -> Array:
    result = empty((len(arrays), *arrays[0].shape), like.dtype)
    for target, array in zip(result, arrays, strict=True):
        kernels.copy(target, array)
    return result


def _rows(steps: Array) -> Array:
    return steps.reshape(steps.shape[0] * steps.shape[1], steps.shape[2])


def _order(steps: int, reverse: bool) -> range:
    return range(steps)[:: -1 if reverse else 1]


def recur(kind: str, operands: Operands, reverse: bool) -> tuple[Tensor, Tensor]:
    """Every step's hidden state (steps, batch, outputs), and an LSTM's last cell (batch, width)."""
    projected, weight = operands.projected._array, operands.weight._array
    bias, projection = array_or_none(operands.bias), array_or_none(operands.projection)
    steps, batch, columns = projected.shape
    hidden = _array_or_zeros(operands.hidden, (batch, weight.shape[1]), weight)
    cell = _array_or_zeros(operands.cell, (batch, columns // GATES[kind]), weight)
    parents = recorded_parents(operands)
    # A factor in bfloat16 makes a product round the other too, but not its result.
    factor = lowered(wrap(weight))._array if context.autocast is bfloat16 else weight
    outputs = empty((steps, *hidden.shape), weight.dtype)
    trail: list[_Step] = []
    for number, t in enumerate(_order(steps, reverse)):
        old = hidden, cell
        if number or operands.hidden is not None:
            recurrent = kernels.linear(hidden, factor, bias)
        else:
            blank = _zeros((columns,), weight) if bias is None else bias
            recurrent = broadcast_view(blank, (batch, columns))
        if kind == "lstm":
            hidden, cell, gates = kernels.lstm_step(projected[t], recurrent, cell)
        elif kind == "gru":
            hidden, gates = kernels.gru_step(projected[t], recurrent, hidden)
        else:
            activate = kernels.tanh if kind == "rnn_tanh" else kernels.relu
            hidden = gates = activate(kernels.add(projected[t], recurrent))
        if parents:
            trail.append(_Step(*old, gates, hidden))
        if projection is not None:
            hidden = kernels.linear(hidden, projection, None)
        kernels.copy(outputs[t], hidden)

    if not parents:
        return wrap(outputs), wrap(cell)
    saved = kind, reverse, tuple(trail), factor, *operands
    fork = Fork(kind, parents, outputs, _recur_backward, saved)
    return fork.branch(outputs, 0), fork.branch(cell, 1)


def _weight_gradient(grads: Array, inputs: Sequence[Array], weight: Array, factor: Array) -> Array:
    """For a `linear` of this weight, which was multiplied as `factor`, at each of some steps."""
    if not inputs:
        return zeros_like(wrap(weight))._array
    rows = _rows(_stacked(inputs, factor))
    _, result = kernels.grad_matmul(_rows(grads), rows, weight.T, False, True)
    assert result is not None
    return result.T


def _recur_backward(
    grads: dict[int, Tensor],
    wanted: Wanted,
    kind: str,
    reverse: bool,
    trail: Sequence[_Step],
    factor: Array,
    *tensors: Tensor,
) -> Grads:
    operands = Operands(*tensors)
    if grad_mode.enabled:
        seed = cat([grads[index].flatten() for index in sorted(grads)])
        return differentiate(_composed, seed, wanted, operands, kind, reverse, sorted(grads))

    weight, projection = operands.weight._array, array_or_none(operands.projection)
    steps, batch, _ = shape = operands.projected._array.shape
    grad_outputs = _array_or_zeros(grads.get(0), (steps, batch, weight.shape[1]), weight)
    grad_cell = _array_or_zeros(grads.get(1), trail[0].old_cell.shape, weight)
    grad_projected = empty(shape, weight.dtype)
    grad_recurrent = empty(shape, weight.dtype) if kind == "gru" else grad_projected
    grad_hiddens, carried = [], None
    for number, t in reversed(list(enumerate(_order(steps, reverse)))):
        step, bypass = trail[number], None
        grad = grad_outputs[t] if carried is None else kernels.add(carried, grad_outputs[t])
        if projection is not None:
            grad_hiddens.append(grad)
            grad = gradient_product(grad, projection)
        if kind == "lstm":
            grad, grad_cell = kernels.lstm_step_backward(grad, grad_cell, step.gates, step.old_cell)
        elif kind == "gru":
            own, grad, bypass = kernels.gru_step_backward(grad, step.gates, step.old_hidden)
            kernels.copy(grad_projected[t], own)
        else:
            rule = kernels.tanh_backward if kind == "rnn_tanh" else kernels.relu_backward
            grad = rule(grad, step.gates)
        kernels.copy(grad_recurrent[t], grad)
        if number or wanted[1]:
            carried = gradient_product(grad, factor)
            carried = carried if bypass is None else kernels.add(carried, bypass)

    grad_weight = grad_projection = None
    if wanted[3]:
        skipped = int(operands.hidden is None)  # a first state of zeros adds nothing
        states = [step.old_hidden for step in trail[skipped:]]
        used = grad_recurrent[: steps - skipped] if reverse else grad_recurrent[skipped:]
        grad_weight = _weight_gradient(used, states[::-1] if reverse else states, weight, factor)
    if wanted[5] and projection is not None:
        states = [step.unprojected for step in reversed(trail)]
        stacked = _stacked(grad_hiddens, weight)
        grad_projection = _weight_gradient(stacked, states, projection, projection)
    # The engine sums the bias's gradient over the rows.
    grad_bias = _rows(grad_recurrent)
    results = grad_projected, carried, grad_cell, grad_weight, grad_bias, grad_projection
    return wrap_all([array if want else None for array, want in zip(results, wanted, strict=True)])


def _composed(
    projected: Tensor,
    hidden: Tensor | None,
    cell: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    kind: str,
    reverse: bool,
    kept: Sequence[int],
) -> Tensor:
    """`recur` in simple ops, with those of its results that are `kept` flattened into one."""
    steps, batch, columns = projected.shape
    hidden = weight.new_zeros((batch, weight.size(1))) if hidden is None else hidden
    cell = weight.new_zeros((batch, columns // GATES[kind])) if cell is None else cell
    outputs = {}
    for t in _order(steps, reverse):
        new, old = projected[t], linear(hidden, weight, bias)
        if kind == "lstm":
            input, forget, candidate, output = (new + old).chunk(4, 1)
            cell = forget.sigmoid() * cell + input.sigmoid() * candidate.tanh()
            hidden = output.sigmoid() * cell.tanh()
        elif kind == "gru":
            reset, update, _ = (new + old).sigmoid().chunk(3, 1)
            candidate = (new.chunk(3, 1)[2] + reset * old.chunk(3, 1)[2]).tanh()
            hidden = candidate + update * (hidden - candidate)
        else:
            hidden = (new + old).tanh() if kind == "rnn_tanh" else (new + old).relu()
        outputs[t] = hidden = hidden if projection is None else linear(hidden, projection)
    results = stack([outputs[t] for t in range(steps)]), cell
    return cat([results[index].flatten() for index in kept])
