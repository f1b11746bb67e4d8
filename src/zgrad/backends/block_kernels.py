"""The kernels of ELU, softplus, the fused norms and FP8."""

from math import prod
from typing import Any

from zgrad.backends import flops
from zgrad.backends.dispatch import Kernel
from zgrad.backends.reference import activations, float8, fused_norms
from zgrad.backends.storage import Array


def _attention_and_norm(query: Array, key: Array, value: Array, mask: Any, *rest: Any) -> int:
    """attention + 7 * result elements"""
    _weight, _bias, _eps, causal, *_ = rest
    normalized = prod((*query.shape[:3], value.shape[3]))
    return flops.attention(query, key, value, mask, causal) + 7 * normalized


elu = Kernel(activations.elu, "elementwise", 2, flops.per_result(2))
elu_backward = Kernel(activations.elu_backward, "elementwise", 3, flops.per_result(3))
softplus = Kernel(activations.softplus, "elementwise", 2, flops.per_result(3))
softplus_backward = Kernel(activations.softplus_backward, "elementwise", 3, flops.per_result(4))

rms_norm_mul_add = Kernel(fused_norms.rms_norm_mul_add, "normalization", 3, flops.per_element(5))
attention_layer_norm = Kernel(fused_norms.attention_layer_norm, "attention", 6, _attention_and_norm)

encode_fp8 = Kernel(float8.encode_fp8, "movement", 1, flops.none)
