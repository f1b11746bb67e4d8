"""Rotary embeddings and attention, on arrays of (batch, heads, length, width)."""

from typing import Any

import numpy as np

from zgrad.backends.reference import dropout
from zgrad.backends.reference.layers import row_max, row_sum
from zgrad.backends.storage import Array


def rope(x: Array, cos: Array, sin: Array) -> Array:
    """Turn each pair (x[i], x[i + width / 2]) by the i-th angle."""
    first, second = np.split(x, 2, -1)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def rope_backward(grad: Array, cos: Array, sin: Array) -> Array:
    return rope(grad, cos, -sin)


def _for_each_query_head(x: Array, query: Array) -> Array:
    return np.repeat(x, query.shape[1] // x.shape[1], 1)


def _sum_over_groups(x: Array, key: Array) -> Any:
    batch, heads, *rest = x.shape
    return x.reshape(batch, key.shape[1], heads // key.shape[1], *rest).sum(2)


def _scores(query: Array, key: Array, mask: Array | None, causal: bool, scale: float) -> Any:
    scores = query @ _for_each_query_head(key, query).swapaxes(2, 3) * scale
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == np.bool_ else mask)
    if causal:
        scores = np.where(np.tri(*scores.shape[2:], dtype=np.bool_), scores, -np.inf)
    return scores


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
    the scores or true where attending is allowed.
    """
    scores = _scores(query, key, mask, causal, scale)
    shift = np.where(row_max(scores) == -np.inf, 0, row_max(scores))
    powers = np.exp(scores - shift)
    inverse_sum = np.where(row_sum(powers) == 0, 0, 1 / row_sum(powers))
    weights = powers * inverse_sum * dropout.factors(scores.shape, probability, seed)
    return weights @ _for_each_query_head(value, query), np.concatenate([shift, inverse_sum], -1)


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
    kept = dropout.factors(softmax.shape, probability, seed)
    grad_softmax = grad @ _for_each_query_head(value, query).swapaxes(2, 3) * kept
    grad_scores = softmax * (grad_softmax - row_sum(grad * out)) * scale
    return (
        grad_scores @ _for_each_query_head(key, query),
        _sum_over_groups(grad_scores.swapaxes(2, 3) @ query, key),
        _sum_over_groups((softmax * kept).swapaxes(2, 3) @ grad, key),
    )
