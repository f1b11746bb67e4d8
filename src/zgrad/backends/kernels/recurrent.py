"""What a recurrent step does between its matrix products, and a whole layer of such steps.

A state is (batch, width). `projected` and `recurrent` are the products of the input and of the old
hidden state with their weights, and hold the gates side by side in PyTorch's order.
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
        products = (
            linear.reference(x[t], weight_ih, bias_ih),
            linear.reference(hidden, weight_hh, bias_hh),
        )
        if cell is None:
            hidden, _ = gru_step.reference(*products, hidden)
        else:
            hidden, cell, _ = lstm_step.reference(*products, cell)
        outputs[t] = hidden
    return outputs, cell
