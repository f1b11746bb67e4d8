"""Recurrent layers and cells. Every parameter starts uniform within 1 / sqrt(hidden_size) of 0."""

import warnings
from typing import Any

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter, draw_uniformly
from zgrad.nn.utils.rnn import PackedSequence, checked_batch_sizes
from zgrad.ops.checks import Device, array_of, check_choice, check_probability
from zgrad.ops.nn.sequence.rnn import Weights, listed_states, run_cell, run_layers, run_padded
from zgrad.ops.nn.sequence.rnn_layer import GATES
from zgrad.ops.shapes import whole_number


class _Recurrent(Module):
    _kind: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._check_positive("input_size", "hidden_size")

    def _check_positive(self, *names: str) -> None:
        owner = type(self).__name__
        for name in names:
            if whole_number(owner, name, getattr(self, name)) < 1:
                raise ValueError(f"{owner}: {name} must be positive, got {getattr(self, name)}")

    def _add_weights(
        self, suffix: str, inputs: int, projected: int, device: Device, dtype: DType | None
    ) -> None:
        width, rows = self.hidden_size, GATES[self._kind] * self.hidden_size
        shapes = (rows, inputs), (rows, projected or width), (rows,), (rows,), (projected, width)
        present = True, True, self.bias, self.bias, projected
        for name, shape, wanted in zip(Weights._fields, shapes, present, strict=True):
            if wanted:
                self.register_parameter(name + suffix, blank_parameter(shape, device, dtype))

    def _weights(self, suffix: str) -> Weights:
        return Weights._make(getattr(self, name + suffix, None) for name in Weights._fields)

    def reset_parameters(self) -> None:
        """Draw the weights and any biases anew."""
        draw_uniformly(self.parameters(recurse=False), self.hidden_size)

    def _states(self, hx: Any) -> list[Tensor]:
        return [] if hx is None else listed_states(type(self).__name__, self._kind, hx)

    def _is_batched(self, input: Tensor, states: list[Tensor], ndim: int) -> bool:
        name = type(self).__name__
        if array_of(name, input).ndim not in (ndim - 1, ndim):
            raise ValueError(
                f"{name}: expected {ndim - 1} or {ndim} dimensions, got shape {list(input.shape)}"
            )
        for state in states:
            if state.ndim != input.ndim:
                raise RuntimeError(
                    f"{name}: an input of shape {list(input.shape)} needs a state of as many"
                    f" dimensions, got {list(state.shape)}"
                )
        return input.ndim == ndim

    def extra_repr(self) -> str:
        unusual = self._changed(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return ", ".join([f"{self.input_size}, {self.hidden_size}", *map(self._settings, unusual)])


def _rnn_kind(name: str, nonlinearity: str) -> str:
    check_choice(name, "nonlinearity", nonlinearity, ("tanh", "relu"))
    return f"rnn_{nonlinearity}"


class _Cell(_Recurrent):
    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None = None
    bias_hh: Parameter | None = None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """([batch], input_size) and a state ([batch], hidden_size), by default zero -> the next."""
        name, states, weights = type(self).__name__, self._states(hx), self._weights("")
        if self._is_batched(input, states, 2):
            return run_cell(name, self._kind, input, states, weights)
        last = run_cell(name, self._kind, input[None], [state[None] for state in states], weights)
        return tuple(state[0] for state in last) if self._kind == "lstm" else last[0]


class RNNCell(_Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self._kind, self.nonlinearity = _rnn_kind("RNNCell", nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    def extra_repr(self) -> str:
        unusual = "" if self.nonlinearity == "tanh" else f", nonlinearity={self.nonlinearity}"
        return super().extra_repr() + unusual


class GRUCell(_Cell):
    """One step of a `GRU`."""

    _kind = "gru"


class LSTMCell(_Cell):
    """One step of an `LSTM`. Its state is a pair of the hidden state and the cell."""

    _kind = "lstm"


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        self.num_layers, self.batch_first, self.dropout = num_layers, batch_first, float(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        self._check_positive("num_layers")
        check_probability(name, dropout)
        if not 0 <= proj_size < hidden_size:
            raise ValueError(
                f"{name}: proj_size must be from 0 to {hidden_size - 1}, got {proj_size}"
            )
        if dropout and num_layers == 1:
            message = f"{name}: dropout goes between layers, and there is only one"
            warnings.warn(message, stacklevel=2 if self._kind == "lstm" else 3)

        directions = ("", "_reverse")[: 1 + bool(bidirectional)]
        self._suffixes = [[f"_l{layer}{way}" for way in directions] for layer in range(num_layers)]
        for layer in self._suffixes:
            for suffix in layer:
                self._add_weights(suffix, input_size, proj_size, device, dtype)
            input_size = (proj_size or hidden_size) * len(directions)
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        every = (self._weights(suffix) for layer in self._suffixes for suffix in layer)
        return [[tensor for tensor in weights if tensor is not None] for weights in every]

    def flatten_parameters(self) -> None:
        """Does nothing, as on PyTorch's CPU."""

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """The last layer's state at every step, and every layer's last state.

        `input` is (steps, [batch], input_size), or has its batch first, or is packed. A state is
        (layers * directions, [batch], width), and starts at zero without `hx`.
        """
        which, states = (type(self).__name__, self._kind), self._states(hx)
        layers = [[self._weights(suffix) for suffix in layer] for layer in self._suffixes]
        dropout = self.dropout if self.training else 0
        output: Any
        if isinstance(input, PackedSequence):
            sizes = checked_batch_sizes(which[0], input)
            if input.data.ndim != 2:
                raise RuntimeError(
                    f"{which[0]}: packed data must be a matrix, got {list(input.data.shape)}"
                )
            states = _reordered(which[0], states, input.sorted_indices)
            rows, *last = run_layers(*which, input.data, sizes, states, layers, dropout)
            output = input._replace(data=rows)
            last = _reordered(which[0], last, input.unsorted_indices)
        elif self._is_batched(input, states, 3):
            output, *last = run_padded(*which, input, states, layers, dropout, self.batch_first)
        else:
            states = [state.unsqueeze(1) for state in states]
            results = run_padded(*which, input.unsqueeze(1), states, layers, dropout, False)
            output, *last = (result.squeeze(1) for result in results)
        return output, tuple(last) if self._kind == "lstm" else last[0]


def _reordered(op: str, states: list[Tensor], order: Tensor | None) -> list[Tensor]:
    if order is None:
        return states
    for state in states:
        if state.ndim != 3 or state.size(1) != len(order):
            raise RuntimeError(
                f"{op}: a state of shape {list(state.shape)} is not for a batch of {len(order)}"
            )
    return [state.index_select(1, order) for state in states]


class RNN(_Layers):
    """`hidden = nonlinearity(input @ weight_ih.T + bias_ih + hidden @ weight_hh.T + bias_hh)`"""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        self._kind, self.nonlinearity = _rnn_kind("RNN", nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, *options)


class GRU(_Layers):
    """Runs layers of gated recurrent units over a sequence.

    It takes a tensor of shape (length, batch, input_size) or a `PackedSequence`, and optionally a
    first state. It gives the last layer's outputs, of shape
    (length, batch, directions * hidden_size), and the last state.

    A state is of shape (num_layers * directions, batch, hidden_size), and is zero by default. A
    weight's rows are for the reset, update and candidate gates, in that order.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        num_layers: The number of layers, each of which reads the outputs of the one before.
        bias: Whether the layers have biases.
        batch_first: Whether the input and the outputs have the batch before the length. The state
            never has.
        dropout: The probability of dropout between layers, in training.
        bidirectional: Whether each layer also reads the sequence backwards, which makes two
            directions.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> gru = nn.GRU(4, 8, bidirectional=True)
        >>> outputs, state = gru(zgrad.ones(10, 3, 4))
        >>> outputs.shape, state.shape
        (zgrad.Size([10, 3, 16]), zgrad.Size([2, 3, 8]))
    """

    _kind = "gru"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        options = num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        super().__init__(input_size, hidden_size, *options)


class LSTM(_Layers):
    """Runs layers of long short-term memory over a sequence.

    It takes a tensor of shape (length, batch, input_size) or a `PackedSequence`, and optionally a
    first state. It gives the last layer's outputs, of shape
    (length, batch, directions * hidden_size), and the last state.

    A state is a pair of the hidden state and the cell, each of shape
    (num_layers * directions, batch, hidden_size), and is zero by default. A weight's rows are for
    the input, forget, cell and output gates, in that order.

    Args:
        input_size: The width of the input.
        hidden_size: The width of the state.
        num_layers: The number of layers, each of which reads the outputs of the one before.
        bias: Whether the layers have biases.
        batch_first: Whether the input and the outputs have the batch before the length. The state
            never has.
        dropout: The probability of dropout between layers, in training.
        bidirectional: Whether each layer also reads the sequence backwards, which makes two
            directions.
        proj_size: If above 0, the hidden state and the outputs are projected to this width.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> lstm = nn.LSTM(4, 8, num_layers=2, batch_first=True)
        >>> outputs, (hidden, cell) = lstm(zgrad.ones(3, 10, 4))
        >>> outputs.shape, hidden.shape
        (zgrad.Size([3, 10, 8]), zgrad.Size([2, 3, 8]))
    """

    _kind = "lstm"
