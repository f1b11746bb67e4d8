"""RNN, GRU and LSTM, as cells and as stacks of layers."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Shape
from zgrad.core.tape import recorded_parents
from zgrad.core.tensor import Tensor, wrap
from zgrad.ops.autocasting import in_float32, tensor_dtype
from zgrad.ops.checks import array_of, array_or_none, check_floats, check_probability
from zgrad.ops.nn.dropout import dropout as drop
from zgrad.ops.nn.linear import linear
from zgrad.ops.nn.sequence.rnn_layer import GATES, Operands, recur
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.joining import cat, stack

Run = tuple[int, int]  # a number of steps, and the size of the batch throughout them


class Weights(NamedTuple):
    """Of one direction of one layer."""

    weight_ih: Tensor
    weight_hh: Tensor
    bias_ih: Tensor | None = None
    bias_hh: Tensor | None = None
    weight_hr: Tensor | None = None


def _are_narrow(*tensors: Tensor | None) -> bool:
    """Whether autocast applies to them."""
    return all(getattr(x, "dtype", None) in (dtypes.float32, *dtypes.HALVES) for x in tensors)


def _expect(op: str, name: str, tensor: Tensor | None, shape: Shape, like: Tensor) -> None:
    check_floats(op, like, None if context.autocast and _are_narrow(like, tensor) else tensor)
    if tensor is not None and tensor._array.shape != shape:
        raise RuntimeError(f"{op}: {name} must have shape {list(shape)}, got {list(tensor.shape)}")


def _state_widths(op: str, kind: str, input: Tensor, layers: Sequence[Sequence[Weights]]) -> Shape:
    """Check every weight. Gives the width of the hidden state and, for an LSTM, of the cell."""
    first = layers[0][0]
    shape = array_of(op, first.weight_hh).shape
    if len(shape) != 2 or 0 in shape:
        raise RuntimeError(f"{op}: weight_hh must be a matrix that is not empty, got {list(shape)}")
    width, inputs = shape[0] // GATES[kind], input._array.shape[-1]
    rows, outputs = width * GATES[kind], width if first.weight_hr is None else shape[1]
    for layer in layers:
        shapes = (rows, inputs), (rows, outputs), (rows,), (rows,), (outputs, width)
        for weights in layer:
            for name, tensor, expected in zip(Weights._fields, weights, shapes, strict=True):
                _expect(op, f"for {inputs} input features, {name}", tensor, expected, input)
        inputs = outputs * len(layer)
    return (outputs, width) if kind == "lstm" else (outputs,)


def _sweep(
    kind: str, x: Tensor, runs: Sequence[Run], initial: Sequence[Tensor], w: Weights, reverse: bool
) -> tuple[Tensor, list[Tensor]]:
    """One direction of a layer over rows in order of time: its rows, and its last states.

    The batch shrinks from run to run as sequences end, so going in reverse they join it.
    """
    is_plain = kind in ("lstm", "gru") and w.weight_hr is None and not runs[1:]
    if context.accelerator and is_plain and not recorded_parents((x, *initial, *w)):
        return _whole_sweep(kind, x, *runs[0], initial, w, reverse)
    bias, late_bias = w.bias_ih, w.bias_hh
    if kind != "gru" and late_bias is not None:  # only a GRU keeps its two products apart
        bias, late_bias = late_bias if bias is None else bias + late_bias, None
    projected = linear(x, w.weight_ih, bias)
    if context.autocast:  # the states stay float32, so that rounding does not pile up
        projected = in_float32(projected)
    pieces = projected.split([steps * size for steps, size in runs]) if runs[1:] else [projected]
    order = slice(None, None, -1 if reverse else 1)

    states = [state[: runs[-1][1]] for state in initial] if reverse and runs[1:] else list(initial)
    outputs, finished = [], []
    for piece, (steps, size) in zip(pieces[order], runs[order], strict=True):
        present = len(states[0]) if states else size
        if size < present:
            finished.append([state[size:] for state in states])
            states = [state[:size] for state in states]
        elif size > present:
            joining = [state[present:size] for state in initial] or [
                state.new_zeros((size - present, state.size(1))) for state in states
            ]
            states = [cat(pair) for pair in zip(states, joining, strict=True)]
        hidden, cell, *_ = *states, None, None
        gates = piece.view(steps, size, piece.size(1))
        operands = Operands(gates, hidden, cell, w.weight_hh, late_bias, w.weight_hr)
        rows, cell = recur(kind, operands, reverse)
        states = [rows[0 if reverse else -1], cell][: 1 + (kind == "lstm")]
        outputs.append(rows.flatten(0, 1))
    last = zip(states, *reversed(finished), strict=True)
    return _joined(outputs[order], 0), [_joined(parts, 0) for parts in last]


def _whole_sweep(
    kind: str,
    x: Tensor,
    steps: int,
    size: int,
    initial: Sequence[Tensor],
    w: Weights,
    reverse: bool,
) -> tuple[Tensor, list[Tensor]]:
    """`_sweep` as one kernel, which an accelerator can run but which has no gradient."""
    hidden, cell, *_ = *(initial or [x.new_zeros((size, w.weight_hh.size(1)))] * 2), None
    operands = x.reshape(steps, size, x.size(1)), hidden, cell if kind == "lstm" else None, *w[:4]
    arguments: list[Any] = [*map(array_or_none, operands), reverse]
    rows, last_cell = kernels.recurrent_layer(*arguments)
    states = [rows[0 if reverse else -1], last_cell]
    return wrap(rows).flatten(0, 1), [wrap(state) for state in states if state is not None]


def _joined(parts: Sequence[Tensor], dim: int) -> Tensor:
    return cat(parts, dim) if parts[1:] else parts[0]


def run_layers(
    op: str,
    kind: str,
    x: Tensor,
    batch_sizes: Sequence[int],
    initial: Sequence[Tensor],
    layers: Sequence[Sequence[Weights]],
    dropout: float,
) -> tuple[Tensor, ...]:
    """The last layer's rows, and the last states. The rows of `x` are in order of time.

    A state is (layers * directions, batch, width). With none `initial`, they start at zero.
    """
    widths = _state_widths(op, kind, x, layers)
    if not batch_sizes:
        raise RuntimeError(f"{op}: a sequence needs at least one step")
    for name, state, width in zip(("the hidden state", "the cell"), initial, widths, strict=False):
        _expect(op, name, state, (sum(map(len, layers)), batch_sizes[0], width), x)
    dtype = _result_dtype(op, kind, x, initial)
    widens = dtype in dtypes.HALVES or context.autocast
    if widens:  # or the states would be rounded at every step
        layers = [[Weights._make(in_float32(tuple(w))) for w in layer] for layer in layers]
        x, initial = in_float32(x), in_float32(list(initial))

    runs = [(len(list(steps)), size) for size, steps in itertools.groupby(batch_sizes)]
    last: list[list[Tensor]] = []
    for layer in layers:
        x, directions = drop(x, dropout) if last else x, []
        for reverse, weights in enumerate(layer):
            first = [state[len(last)] for state in initial]
            rows, states = _sweep(kind, x, runs, first, weights, bool(reverse))
            directions.append(rows)
            last.append(states)
        x = _joined(directions, 1)
    results = x, *map(stack, zip(*last, strict=True))
    return tuple(result.to(dtype) for result in results) if widens else results


def _result_dtype(op: str, kind: str, x: Tensor, initial: Sequence[Tensor]) -> DType:
    """Under autocast, as in PyTorch, a GRU and an LSTM's single cell keep their state's dtype."""
    if not ((dtype := tensor_dtype(context.autocast)) and _are_narrow(x)):
        return x.dtype
    if kind == "gru" or (kind == "lstm" and op.lower().endswith("cell")):
        return dtypes.promote_types(dtype, (initial[-1] if initial else x).dtype)
    return dtype


def run_padded(
    op: str,
    kind: str,
    input: Tensor,
    initial: Sequence[Tensor],
    layers: Sequence[Sequence[Weights]],
    dropout: float,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """`run_layers` on (steps, batch, features), or on (batch, steps, features)."""
    if array_of(op, input).ndim != 3:
        raise RuntimeError(f"{op}: expected an input of 3 dimensions, got {list(input.shape)}")
    x = input.transpose(0, 1) if batch_first else input
    steps, batch, _ = x._array.shape
    rows, *states = run_layers(op, kind, x.flatten(0, 1), [batch] * steps, initial, layers, dropout)
    output = rows.view(steps, batch, rows.size(1))
    return output.transpose(0, 1) if batch_first else output, *states


def listed_states(op: str, kind: str, hx: Any) -> list[Tensor]:
    if kind == "lstm" and not (isinstance(hx, tuple | list) and len(hx) == 2):
        raise TypeError(f"{op}: hx must be a pair of the hidden state and the cell")
    states = list(hx) if kind == "lstm" else [hx]
    for state in states:
        array_of(op, state)
    return states


def run_cell(op: str, kind: str, input: Tensor, states: Sequence[Tensor], weights: Weights) -> Any:
    """One step of a batch. Without `states`, they start at zero."""
    if array_of(op, input).ndim != 2:
        raise RuntimeError(f"{op}: expected (batch, features), got shape {list(input.shape)}")
    widths = _state_widths(op, kind, input, [[weights]])
    for name, state, width in zip(("the hidden state", "the cell"), states, widths, strict=False):
        _expect(op, name, state, (len(input), width), input)
    initial = [state.unsqueeze(0) for state in states]
    _, *last = run_layers(op, kind, input, [len(input)], initial, [[weights]], 0)
    return tuple(state.squeeze(0) for state in last) if kind == "lstm" else last[0].squeeze(0)


def _cell(kind: str) -> Callable[..., Any]:
    op = f"{kind}_cell"

    def cell(
        input: Tensor,
        hx: Any,
        w_ih: Tensor,
        w_hh: Tensor,
        b_ih: Tensor | None = None,
        b_hh: Tensor | None = None,
    ) -> Any:
        """The state (batch, width) after `input` (batch, features). An LSTM's state is a pair."""
        states = listed_states(op, kind, hx)
        return run_cell(op, kind, input, states, Weights(w_ih, w_hh, b_ih, b_hh))

    cell.__name__ = cell.__qualname__ = op
    return cell


def _layers(op: str) -> Callable[..., tuple[Tensor, ...]]:
    def layers(
        input: Tensor,
        hx: Any,
        params: Sequence[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        """The module of this name as a function: its output, and then its last states.

        `params` are in the order of the module's parameters.
        """
        check_probability(op, dropout)
        directions, plain = 1 + bool(bidirectional), 4 if has_biases else 2
        count = whole_number(op, "num_layers", num_layers) * directions
        each = len(params) // max(count, 1)
        if len(params) != each * count or each not in (plain, plain + (op == "lstm")):
            raise RuntimeError(
                f"{op}: expected {plain} parameters for each of {count} layers and directions, got"
                f" {len(params)}"
            )
        names = (*Weights._fields[:plain], "weight_hr")
        listed = [
            Weights(**dict(zip(names, params[start : start + each], strict=False)))
            for start in range(0, len(params), each)
        ]
        stacked = [listed[start : start + directions] for start in range(0, count, directions)]
        states = listed_states(op, op, hx)
        return run_padded(op, op, input, states, stacked, dropout if train else 0, batch_first)

    layers.__name__ = layers.__qualname__ = op
    return layers


rnn_tanh_cell, rnn_relu_cell, gru_cell, lstm_cell = map(_cell, GATES)
rnn_tanh, rnn_relu, gru, lstm = map(_layers, GATES)
