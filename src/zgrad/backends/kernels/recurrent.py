"""What a recurrent step does between its matrix products.

A state is (batch, width). `projected` and `recurrent` are the products of the input and of the old
hidden state with their weights, and hold the gates side by side in PyTorch's order.
"""

import numpy as np

from zgrad.backends.kernels.activations import sigmoid, sigmoid_backward, tanh_backward
from zgrad.backends.kernels.declaration import kernel, per_element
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
