"""Norms that are fused with what comes before or after them."""

from zgrad.backends.reference.attention import attention
from zgrad.backends.reference.layers import layer_norm, rms_norm
from zgrad.backends.storage import Array


def rms_norm_mul_add(x: Array, weight: Array, addend: Array, eps: float) -> tuple[Array, Array]:
    """The result and the norm's statistics. `weight` and `addend` are one row, or shaped as `x`."""
    y, stats = rms_norm(x, weight, eps)
    return y + addend, stats


def attention_layer_norm(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    causal: bool,
    scale: float,
    probability: float,
    seed: int | Array,
) -> tuple[Array, Array, Array, Array]:
    """What `layer_norm` gives for the result of `attention`, and then what that gave."""
    attended, stats = attention(query, key, value, mask, causal, scale, probability, seed)
    return *layer_norm(attended, weight, bias, eps), attended, stats
