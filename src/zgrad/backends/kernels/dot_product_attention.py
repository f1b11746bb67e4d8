"""Rotary embeddings and attention, on arrays of (batch, heads, length, width)."""

import math
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.kernels.random import dropout_factors
from zgrad.backends.kernels.row_norms import layer_norm, row_max, row_sum
from zgrad.backends.storage import Array


def _attended_pairs(query: Array, key: Array, mask: Array | None, causal: bool) -> int:
    if mask is not None and mask.dtype == np.int32:
        return math.prod(query.shape[:2]) * int((mask[1] - mask[0]).clip(0).sum())
    queries, keys = int(query.shape[2]), int(key.shape[2])
    rising = min(queries, keys) if causal else 0  # queries that see only some of the keys
    each_head = rising * (rising + 1) // 2 + (queries - rising) * keys
    return int(math.prod(query.shape[:2])) * each_head


def _attention_flops(
    query: Array, key: Array, value: Array, mask: Any, causal: bool, *_: Any
) -> int:
    """2 * attended pairs * (key width + value width)"""
    return 2 * _attended_pairs(query, key, mask, causal) * int(query.shape[3] + value.shape[3])


def _attention_backward_flops(
    _grad: Array, query: Array, key: Array, value: Array, *rest: Any
) -> int:
    """2 * attended pairs * (3 * key width + 2 * value width)"""
    mask, _out, _stats, causal, *_ = rest
    return (
        2 * _attended_pairs(query, key, mask, causal) * int(3 * query.shape[3] + 2 * value.shape[3])
    )


@kernel("attention", 3, per_element(3))
def rope(x: Array, cos: Array, sin: Array) -> Array:
    """Turn each pair (x[i], x[i + width / 2]) by the i-th angle."""
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


@kernel("attention", 3, per_element(3))
def rope_backward(grad: Array, cos: Array, sin: Array) -> Array:
    return rope.reference(grad, cos, -sin)


def _for_each_query_head(x: Array, query: Array) -> Array:
    return np.repeat(x, query.shape[1] // x.shape[1], 1)


def _sum_over_groups(x: Array, key: Array) -> Any:
    batch, heads, *rest = x.shape
    return x.reshape(batch, key.shape[1], heads // key.shape[1], *rest).sum(2)


def _scores(query: Array, key: Array, mask: Array | None, causal: bool, scale: float) -> Any:
    scores = query @ _for_each_query_head(key, query).swapaxes(2, 3) * scale
    if mask is not None and mask.dtype == np.int32:
        numbers = np.arange(query.shape[2])[:, None]
        mask = (mask[0] <= numbers) & (numbers < mask[1])
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == np.bool_ else mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=np.bool_), scores, -np.inf)
    return scores


@kernel("attention", 4, _attention_flops)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    causal: bool,
    scale: float,
    probability: float,
    seed: int | Array,
) -> tuple[Array, Array]:
    """The result, and each query's (largest score, inverse sum); zeros if it may see no key.

    Several query heads may share a key head. `mask` has four dimensions, and is either added to
    the scores or true where attending is allowed. For rows that are packed end to end, it is int32
    of (2, keys): for each key, the first query that sees it, and the one after the last.
    """
    scores = _scores(query, key, mask, causal, scale)
    shift = np.where(row_max(scores) == -np.inf, 0, row_max(scores))
    powers = np.exp(scores - shift)
    inverse_sum = np.where(row_sum(powers) == 0, 0, 1 / row_sum(powers))
    weights = powers * inverse_sum * dropout_factors(scores.shape, probability, seed)
    return weights @ _for_each_query_head(value, query), np.concatenate([shift, inverse_sum], -1)


@kernel("attention", 7, _attention_backward_flops)
def attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    out: Array,
    stats: Array,
    causal: bool,
    scale: float,
    probability: float,
    seed: int | Array,
) -> tuple[Array, Array, Array]:
    """The gradients of query, key and value."""
    softmax = np.exp(_scores(query, key, mask, causal, scale) - stats[..., :1]) * stats[..., 1:]
    kept = dropout_factors(softmax.shape, probability, seed)
    grad_softmax = grad @ _for_each_query_head(value, query).swapaxes(2, 3) * kept
    grad_scores = softmax * (grad_softmax - row_sum(grad * out)) * scale
    return (
        grad_scores @ _for_each_query_head(key, query),
        _sum_over_groups(grad_scores.swapaxes(2, 3) @ query, key),
        _sum_over_groups((softmax * kept).swapaxes(2, 3) @ grad, key),
    )


def _attention_and_norm(query: Array, key: Array, value: Array, mask: Any, *rest: Any) -> int:
    """attention + 7 * result elements"""
    _weight, _bias, _eps, causal, *_ = rest
    normalized = math.prod((*query.shape[:3], value.shape[3]))
    return _attention_flops(query, key, value, mask, causal) + 7 * normalized


@kernel("attention", 6, _attention_and_norm)
def attention_layer_norm(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    weight: Array | None,
    bias: Array | None,
    eps: float,
    *options: Any,
) -> tuple[Array, Array, Array, Array]:
    """What `layer_norm` gives for the result of `attention`, and then what that gave.

    The `options` are the last four arguments of `attention`.
    """
    attended, stats = attention.reference(query, key, value, mask, *options)
    return *layer_norm.reference(attended, weight, bias, eps), attended, stats


def _cached_flops(keys: Array, _values: Array, query: Array, *rest: Any) -> int:
    """4 * query elements * the most keys that one may see"""
    *_, window = rest
    return 4 * int(query.size * min(keys.shape[2], window))


@kernel("attention", 6, _cached_flops, writes=2)
def cached_attention_(
    keys: Array,
    values: Array,
    query: Array,
    key: Array,
    value: Array,
    positions: Array,
    scale: float,
    window: int,
) -> Array:
    """For generation: store each row's key and value, and attend to the `window` that ends there.

    `keys` and `values` are (batch, kv heads, room, width). The next three, and the result, have a
    length of 1. `positions` says where each row's go.
    """
    out = np.empty(query.shape, query.dtype)
    for row, at in enumerate(positions.tolist()):
        keys[row, :, at], values[row, :, at] = key[row, :, 0], value[row, :, 0]
        seen = np.s_[row : row + 1, :, max(0, at + 1 - window) : at + 1]
        operands = query[row : row + 1], keys[seen], values[seen]
        out[row] = attention.reference(*operands, None, False, scale, 0.0, 0)[0][0]
    return out
