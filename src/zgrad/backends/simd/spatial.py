"""The native convolution, pooling, channel norms and recurrent steps, under the kernels' names."""

from collections.abc import Callable, Iterable
from typing import Any

from zgrad.backends import _native
from zgrad.backends.storage import Array, empty
from zgrad.backends.windows import Tables, Taps, Window


def _convolution_backward(
    grad: Array, x: Array | None, weight: Array | None, window: Window, groups: int
) -> tuple[Array | None, Array | None]:
    options = window, groups
    return (
        None if weight is None else _native.convolution_transposed(grad, weight, None, *options),
        None if x is None else _native.convolution_weight_gradient(grad, x, *options),
    )


def _fields(tables: Iterable[Taps]) -> list[tuple[int, Array, Array, Array]]:
    return [(taps.input, taps.starts, taps.positions, taps.weights) for taps in tables]


def _resample(x: Array, tables: Tables) -> Array:
    return _native.resample(x, _fields(tables))


def _resample_backward(grad: Array, tables: Tables) -> Array:
    return _native.resample(grad, _fields(taps.transposed for taps in tables))


def _has_single_values(x: Array) -> bool:
    """Whether each channel has one value an item. The kernels want rows, so the batch makes one."""
    return all(length == 1 for length in x.shape[2:])


def _batch_as_row(x: Array) -> Array:
    return x.squeeze(tuple(range(2, x.ndim))).T[None]


def _row_as_batch(row: Array, like: Array) -> Array:
    result = empty(like.shape, like.dtype)
    _native.copy(_batch_as_row(result), row)
    return result


def _batch_norm(
    x: Array, weight: Array | None, bias: Array | None, given: Array | None, eps: float, relu: bool
) -> tuple[Array, Array | None]:
    if not _has_single_values(x):
        return _native.channel_norm(x, weight, bias, given, 0, eps, relu)
    y, stats = _native.channel_norm(_batch_as_row(x), weight, bias, given, 0, eps, relu)
    return _row_as_batch(y, x), stats


def _batch_norm_backward(
    grad: Array, x: Array, weight: Array | None, stats: Array, y: Array | None, *options: Any
) -> tuple[Array | None, ...]:
    if not _has_single_values(x):
        return _native.channel_norm_backward(grad, x, weight, stats, y, 0, *options)
    y = None if y is None else _batch_as_row(y)
    grad_x, *rest = _native.channel_norm_backward(
        _batch_as_row(grad), _batch_as_row(x), weight, stats, y, 0, *options
    )
    return None if grad_x is None else _row_as_batch(grad_x, x), *rest


def _recurrent_layer(
    x: Array, hidden: Array, cell: Array | None, *rest: Any
) -> tuple[Array, Array | None]:
    weight_ih, weight_hh, bias_ih, bias_hh, reverse = rest
    projected = _native.gemm(x, weight_ih.T, bias_ih)
    outputs = empty((len(x), *hidden.shape), x.dtype)
    for t in range(len(x))[:: -1 if reverse else 1]:
        recurrent = _native.gemm(hidden, weight_hh.T, bias_hh)
        if cell is None:
            hidden, _ = _native.gru_step(projected[t], recurrent, hidden)
        else:
            hidden, cell, _ = _native.lstm_step(projected[t], recurrent, cell)
        _native.copy(outputs[t], hidden)
    return outputs, cell


IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "convolution_backward": _convolution_backward,
    "max_pool": lambda x, tables: _native.max_pool(x, _fields(tables), False),
    "max_pool_indices": lambda x, tables: _native.max_pool(x, _fields(tables), True),
    "max_pool_backward": lambda grad, x, tables: _native.max_pool_backward(
        grad, x, _fields(tables)
    ),
    "avg_pool": _resample,
    "avg_pool_backward": _resample_backward,
    "interpolate": _resample,
    "interpolate_backward": _resample_backward,
    "batch_norm": _batch_norm,
    "batch_norm_backward": _batch_norm_backward,
    "group_norm": lambda x, weight, bias, groups, eps: _native.channel_norm(
        x, weight, bias, None, groups, eps, False
    ),
    "group_norm_backward": lambda grad, x, weight, stats, eps, *wanted: (
        _native.channel_norm_backward(
            grad, x, weight, stats, None, stats.shape[1], eps, True, *wanted
        )
    ),
    "l2_norm": lambda x, eps: _native.l2_norm(None, x, eps),
    "l2_norm_backward": _native.l2_norm,
    "recurrent_layer": _recurrent_layer,
}
