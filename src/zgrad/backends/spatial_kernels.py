"""The kernels of convolution, pooling, their norms and the recurrent layers."""

from math import prod
from typing import Any

from zgrad.backends.dispatch import Kernel
from zgrad.backends.flops import per_element
from zgrad.backends.reference import channel_norms as norms
from zgrad.backends.reference import convolution as conv
from zgrad.backends.reference import pooling, recurrent
from zgrad.backends.storage import Array
from zgrad.backends.windows import Tables, Window, lengths


def _convolution_flops(images: Array, weight: Array, _bias: Any, window: Window, *_: Any) -> int:
    """2 * batch * positions * weights"""
    return 2 * len(images) * prod(lengths(window, "output")) * weight.size


def _convolution_backward_flops(
    grad: Array, x: Array | None, weight: Array | None, window: Window, groups: int
) -> int:
    """2 * batch * positions * weights * gradients"""
    inputs = 0 if x is None else x.shape[1] // groups
    inputs += 0 if weight is None else weight.shape[1]
    return 2 * grad.size * inputs * prod(lengths(window, "taps"))


def _tap_count(images: Array, *rest: Any) -> int:
    """planes * taps"""
    tables: Tables = rest[-1]
    return prod(images.shape[: -len(tables)]) * prod(len(taps.positions) for taps in tables)


def _weighted_tap_flops(*args: Any) -> int:
    """2 * planes * taps"""
    return 2 * _tap_count(*args)


convolution = Kernel(conv.convolution, "convolution", 3, _convolution_flops)
convolution_transposed = Kernel(conv.convolution_transposed, "convolution", 3, _convolution_flops)
convolution_backward = Kernel(
    conv.convolution_backward, "convolution", 3, _convolution_backward_flops
)

max_pool = Kernel(pooling.max_pool, "pooling", 1, _tap_count)
max_pool_indices = Kernel(pooling.max_pool_indices, "pooling", 1, _tap_count)
max_pool_backward = Kernel(pooling.max_pool_backward, "pooling", 2, _tap_count)
avg_pool = Kernel(pooling.avg_pool, "pooling", 1, _weighted_tap_flops)
avg_pool_backward = Kernel(pooling.avg_pool_backward, "pooling", 1, _weighted_tap_flops)
interpolate = Kernel(pooling.interpolate, "pooling", 1, _weighted_tap_flops)
interpolate_backward = Kernel(pooling.interpolate_backward, "pooling", 1, _weighted_tap_flops)

batch_norm = Kernel(norms.batch_norm, "normalization", 4, per_element(7))
batch_norm_backward = Kernel(norms.batch_norm_backward, "normalization", 5, per_element(10))
group_norm = Kernel(norms.group_norm, "normalization", 3, per_element(7))
group_norm_backward = Kernel(norms.group_norm_backward, "normalization", 4, per_element(10))
l2_norm = Kernel(norms.l2_norm, "normalization", 1, per_element(3))
l2_norm_backward = Kernel(norms.l2_norm_backward, "normalization", 2, per_element(8))

lstm_step = Kernel(recurrent.lstm_step, "recurrent", 3, per_element(5))
lstm_step_backward = Kernel(recurrent.lstm_step_backward, "recurrent", 4, per_element(5))
gru_step = Kernel(recurrent.gru_step, "recurrent", 3, per_element(5))
gru_step_backward = Kernel(recurrent.gru_step_backward, "recurrent", 3, per_element(4))
