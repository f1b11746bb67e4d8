"""What a recurrent step does between its matrix products.

A state is (batch, width). `projected` and `recurrent` are the products of the input and of the old
hidden state with their weights, and hold the gates side by side in PyTorch's order.
"""

import numpy as np

from zgrad.backends.reference.activations import sigmoid, sigmoid_backward, tanh_backward
from zgrad.backends.storage import Array


def lstm_step(projected: Array, recurrent: Array, old_cell: Array) -> tuple[Array, Array, Array]:
    """The hidden state, the cell, and for backward the four gates and the cell's tanh."""
    input, forget, candidate, output = np.split(projected + recurrent, 4, 1)
    input, forget, output = map(sigmoid, (input, forget, output))
    candidate = np.tanh(candidate)
    cell = forget * old_cell + input * candidate
    squashed = np.tanh(cell)
    return output * squashed, cell, np.hstack([input, forget, candidate, output, squashed])


def lstm_step_backward(
    grad_hidden: Array, grad_cell: Array, saved: Array, old_cell: Array
) -> tuple[Array, Array]:
    """The gradient of either product, and that of the old cell."""
    input, forget, candidate, output, squashed = np.split(saved, 5, 1)
    grad_cell = grad_cell + tanh_backward(grad_hidden * output, squashed)
    gates = [
        sigmoid_backward(grad_cell * candidate, input),
        sigmoid_backward(grad_cell * old_cell, forget),
        tanh_backward(grad_cell * input, candidate),
        sigmoid_backward(grad_hidden * squashed, output),
    ]
    return np.hstack(gates), grad_cell * forget


def gru_step(projected: Array, recurrent: Array, old_hidden: Array) -> tuple[Array, Array]:
    """The hidden state, and for backward the three gates and what the reset gate multiplied."""
    reset, update, _ = np.split(sigmoid(projected + recurrent), 3, 1)
    recalled = np.split(recurrent, 3, 1)[2]
    candidate = np.tanh(np.split(projected, 3, 1)[2] + reset * recalled)
    hidden = candidate + update * (old_hidden - candidate)
    return hidden, np.hstack([reset, update, candidate, recalled])


def gru_step_backward(grad: Array, saved: Array, old_hidden: Array) -> tuple[Array, Array, Array]:
    """The gradients of the two products, and the part of the old state's that bypasses them."""
    reset, update, candidate, recalled = np.split(saved, 4, 1)
    grad_candidate = tanh_backward(grad * (1 - update), candidate)
    shared = [
        sigmoid_backward(grad_candidate * recalled, reset),
        sigmoid_backward(grad * (old_hidden - candidate), update),
    ]
    return (
        np.hstack([*shared, grad_candidate]),
        np.hstack([*shared, grad_candidate * reset]),
        grad * update,
    )
