"""What a recurrent step does between its products, a whole layer of such steps, and linear scans.

A step's state is (batch, width). `projected` and `recurrent` are the products of the input and of
the old hidden state with their weights, and hold the gates side by side in PyTorch's order.
"""

from typing import Any

import numpy as np

from zgrad.backends.kernels.activations import sigmoid, sigmoid_backward, tanh_backward
from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.products import linear
from zgrad.backends.storage import Array


@kernel("recurrent", 3, per_element(5))
def lstm_step(projected: Array, recurrent: Array, old_cell: Array) -> tuple[Array, Array, Array]:
    """The hidden state, the cell, and for backward the four gates and the cell's tanh."""
    input, forget, candidate, output = np.split(projected + recurrent, 4, 1)
    input, forget, output = map(sigmoid.reference, (input, forget, output))
    candidate = np.tanh(candidate)
    cell = forget * old_cell + input * candidate
    squashed = np.tanh(cell)
    return output * squashed, cell, np.hstack([input, forget, candidate, output, squashed])


@kernel("recurrent", 4, per_element(5))
def lstm_step_backward(
    grad_hidden: Array, grad_cell: Array, saved: Array, old_cell: Array
) -> tuple[Array, Array]:
    """The gradient of either product, and that of the old cell."""
    input, forget, candidate, output, squashed = np.split(saved, 5, 1)
    grad_cell = grad_cell + tanh_backward.reference(grad_hidden * output, squashed)
    gates = [
        sigmoid_backward.reference(grad_cell * candidate, input),
        sigmoid_backward.reference(grad_cell * old_cell, forget),
        tanh_backward.reference(grad_cell * input, candidate),
        sigmoid_backward.reference(grad_hidden * squashed, output),
    ]
    return np.hstack(gates), grad_cell * forget


@kernel("recurrent", 3, per_element(5))
def gru_step(projected: Array, recurrent: Array, old_hidden: Array) -> tuple[Array, Array]:
    """The hidden state, and for backward the three gates and what the reset gate multiplied."""
    reset, update, _ = np.split(sigmoid.reference(projected + recurrent), 3, 1)
    recalled = np.split(recurrent, 3, 1)[2]
    candidate = np.tanh(np.split(projected, 3, 1)[2] + reset * recalled)
    hidden = candidate + update * (old_hidden - candidate)
    return hidden, np.hstack([reset, update, candidate, recalled])


@kernel("recurrent", 3, per_element(4))
def gru_step_backward(grad: Array, saved: Array, old_hidden: Array) -> tuple[Array, Array, Array]:
    """The gradients of the two products, and the part of the old state's that bypasses them."""
    reset, update, candidate, recalled = np.split(saved, 4, 1)
    grad_candidate = tanh_backward.reference(grad * (1 - update), candidate)
    shared = [
        sigmoid_backward.reference(grad_candidate * recalled, reset),
        sigmoid_backward.reference(grad * (old_hidden - candidate), update),
    ]
    grad_projected = np.hstack([*shared, grad_candidate])
    return grad_projected, np.hstack([*shared, grad_candidate * reset]), grad * update


def _layer_flops(x: Array, _hidden: Array, _cell: Any, *weights: Any) -> int:
    """2 * steps * batch * weights"""
    return 2 * len(x) * int(x.shape[1] * (weights[0].size + weights[1].size))


@kernel("matmul", 7, _layer_flops)
def recurrent_layer(
    x: Array,
    hidden: Array,
    cell: Array | None,
    weight_ih: Array,
    weight_hh: Array,
    bias_ih: Array | None,
    bias_hh: Array | None,
    reverse: bool,
) -> tuple[Array, Array | None]:
    """The hidden state after each step of `x` (steps, batch, inputs), and the last cell.

    It is an LSTM if it has a cell, and else a GRU. It keeps nothing for backward.
    """
    outputs = np.empty((len(x), *hidden.shape), x.dtype)
    for t in range(len(x))[:: -1 if reverse else 1]:
        projected = linear.reference(x[t], weight_ih, bias_ih)
        recurrent = linear.reference(hidden, weight_hh, bias_hh)
        if cell is None:
            hidden, _ = gru_step.reference(projected, recurrent, hidden)
        else:
            hidden, cell, _ = lstm_step.reference(projected, recurrent, cell)
        outputs[t] = hidden
    return outputs, cell


def _scan_flops(state: Array, value: Array, *_: Any) -> int:
    """5 * state elements * length"""
    return 5 * int(state.size * value.shape[1])


def _scan_backward_flops(_grad: Array, state: Array, _state: Array, value: Array, *_: Any) -> int:
    """15 * state elements * length"""
    return 3 * _scan_flops(state, value)


def _outer(rows: Array, columns: Array) -> Any:
    return rows[..., None] * columns[..., None, :]


def _times(matrices: Array, vectors: Array) -> Any:
    return (matrices * vectors[..., None, :]).sum(-1)


def _advanced(state: Array, t: int, value: Array, key: Array, decay: Array, a: Any, b: Any) -> Any:
    new = state * decay[:, t, :, None] + _outer(value[:, t], key[:, t])
    return new if a is None else new + _outer(_times(state, a[:, t]), b[:, t])


@kernel("recurrent", 7, _scan_flops)
def linear_scan(state: Array, value: Array, query: Array, *writers: Any) -> tuple[Array, Array]:
    """The outputs, in the shape of `value` (batch, length, heads, rows), and the last state.

    The `writers` are `key`, `decay`, `a` and `b`, of which the last two may both be None. Like
    `query`, they are (batch, length, heads, width). At each position, a head's (rows, width) state
    becomes `S @ (diag(decay) + outer(a, b)) + outer(value, key)`, and the output is `S @ query`.
    """
    outputs, state = np.empty(value.shape, value.dtype), state.copy()
    for t in range(value.shape[1]):
        state = _advanced(state, t, value, *writers)
        outputs[:, t] = _times(state, query[:, t])
    return outputs, state


@kernel("recurrent", 9, _scan_backward_flops)
def linear_scan_backward(
    grad_outputs: Array, grad_state: Array, state: Array, *sequences: Any
) -> tuple[Array | None, ...]:
    """The gradient of each of `linear_scan`'s operands, from those of its two results."""
    value, query, key, decay, a, b = sequences
    grads: list[Any] = [None if x is None else np.empty(x.shape, x.dtype) for x in sequences]
    of_value, of_query, of_key, of_decay, of_a, of_b = grads
    states, grad = [state], grad_state.copy()
    for t in range(value.shape[1]):
        states.append(_advanced(states[t], t, value, key, decay, a, b))
    for t in reversed(range(value.shape[1])):
        whole, old = grad + _outer(grad_outputs[:, t], query[:, t]), states[t]
        of_query[:, t] = _times(states[t + 1].swapaxes(2, 3), grad_outputs[:, t])
        of_value[:, t] = _times(whole, key[:, t])
        of_key[:, t] = _times(whole.swapaxes(2, 3), value[:, t])
        of_decay[:, t] = (whole * old).sum(2)
        grad = whole * decay[:, t, :, None]
        if a is not None:
            grad_read = _times(whole, b[:, t])
            of_a[:, t] = _times(old.swapaxes(2, 3), grad_read)
            of_b[:, t] = _times(whole.swapaxes(2, 3), _times(old, a[:, t]))
            grad += _outer(grad_read, a[:, t])
    return grad, *grads
