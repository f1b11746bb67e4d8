"""Records of attention's variants, the masked softmax and the fused norms."""

import math
from typing import Any

from zgrad.testing.ops.records import Call, Op, below, constant, mask, real


def _masked_softmax(
    framework: Any, x: Any, mask: Any = None, dim: int = -1, scale: float = 1.0
) -> Any:
    powers = (x * scale).exp()
    if mask is not None:
        powers = powers * (mask if mask.dtype == framework.bool else mask.exp())
    total = powers.sum(dim, keepdim=True)
    return powers / (total + (total == 0))


def _attend(framework: Any, query: Any, keys: Any, values: Any, mask: Any, scale: Any) -> Any:
    """One query of each head (..., heads, width), against (..., key_heads, keys, width)."""
    if query.ndim > 1:
        group = query.size(-2) // keys.size(-3)
        keys, values = (x.repeat_interleave(group, -3) for x in (keys, values))
    scores = (keys * query.unsqueeze(-2)).sum(-1)
    weights = _masked_softmax(framework, scores, mask, -1, scale or 1 / math.sqrt(query.size(-1)))
    return (weights.unsqueeze(-1) * values).sum(-2)


def _sliding_window(framework: Any, q: Any, k: Any, v: Any, window: int, **options: Any) -> Any:
    queries, keys, rows = q.size(-2), k.size(-2), []
    for i in range(queries):
        position = keys - queries + i
        end = position + (1 if options.get("is_causal", True) else window)
        seen = slice(max(position - window + 1, 0), end)
        if (mask := options.get("attn_mask")) is not None:
            mask = mask.expand(*mask.shape[:-2], queries, keys)[..., i, seen]
        operands = q[..., i, :], k[..., seen, :], v[..., seen, :], mask, options.get("scale")
        rows.append(_attend(framework, *operands).unsqueeze(-2))
    return framework.cat(rows, -2) if rows else q @ k.mT @ v


def _softcapped(framework: Any, q: Any, k: Any, v: Any, cap: Any, **options: Any) -> Any:
    k, v = (x.repeat_interleave(q.size(1) // k.size(1), 1) for x in (k, v))
    scores = q @ k.mT * options.get("scale", q.size(-1) ** -0.5)
    scores = scores if cap is None else cap * (scores / cap).tanh()
    if options.get("is_causal"):
        scores = scores + scores.new_full(scores.shape[2:], -math.inf).triu(1)
    return _masked_softmax(framework, scores, options.get("attn_mask")) @ v


def _partial_rope(framework: Any, x: Any, cos: Any, sin: Any, interleaved: bool = False) -> Any:
    features, pairs = list(x.unbind(-1)), cos.size(-1)
    for pair in range(pairs):
        i, j = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + pairs)
        a, b, c, s = features[i], features[j], cos[..., pair], sin[..., pair]
        features[i], features[j] = a * c - b * s, b * c + a * s
    return framework.stack(features, -1)


def _paged(framework: Any, q: Any, k: Any, v: Any, table: Any, lengths: Any, **options: Any) -> Any:
    batch, heads, queries, _ = q.shape
    result = q.new_zeros(batch, heads, queries, v.size(3))
    for b, length in enumerate(lengths.tolist()):
        for i in range(queries):
            end = length - (queries - 1 - i if options.get("is_causal", True) else 0)
            places = [(int(table[b, p // k.size(2)]), p % k.size(2)) for p in range(end)]
            if places:
                keys, values = (framework.stack([x[p, :, s] for p, s in places], 1) for x in (k, v))
                operands = q[b, :, i], keys, values, None, options.get("scale")
                result[b, :, i] = _attend(framework, *operands)
    return result


def _attention_layer_norm(
    framework: Any, q: Any, k: Any, v: Any, *norm: Any, **options: Any
) -> Any:
    functional = framework.nn.functional
    attended = functional.scaled_dot_product_attention(q, k, v, **options)
    return functional.layer_norm(attended, v.shape[-1:], *norm)


def _rms_norm_mul_add(framework: Any, x: Any, weight: Any, addend: Any, eps: Any = None) -> Any:
    eps = framework.finfo(x.dtype).eps if eps is None else eps
    return x / ((x * x).mean(-1, keepdim=True) + eps).sqrt() * weight + addend


_QKV = real(2, 2, 5, 3), real(2, 2, 5, 3), real(2, 2, 5, 4)
_GROUPED = real(1, 4, 2, 2), real(1, 2, 6, 2), real(1, 2, 6, 4)
_LONG = real(1, 100, 2), real(1, 110, 2), real(1, 110, 2)  # more than one block
_PAGES = real(5, 2, 2, 3), real(5, 2, 2, 2)
_FIXED_PAGES = constant(5, 2, 2, 3), constant(5, 2, 2, 2)
_TABLE = below(5, 3, 3)

FUNCTIONS = [
    Op(
        "masked_softmax",
        [
            Call(real(2, 5), scale=0.5),
            Call(real(2, 3, 4), mask(3, 4)),
            Call(real(6, 2), mask(6, 1), scale=-2),
            Call(real(3, 4), real(3, 1), 0),
            Call(real(), constant()),
            Call(real(2, 0), mask(0)),
        ],
        [
            Call(real(2, 3), mask(2)),
            Call(real(3), mask(2, 3)),
            Call(real(3), below(2, 3)),
            Call(real(3), None, 1),
            Call(below(3, 2)),
        ],
        _masked_softmax,
    ),
    Op(
        "partial_rope",
        [
            Call(real(2, 3, 7), constant(3, 2), constant(3, 2)),
            Call(real(2, 3, 6), constant(3, 3), constant(3, 3), interleaved=True),
            Call(real(3, 5), real(2), real(2), interleaved=True),
            Call(real(0, 4), constant(1), constant(1), interleaved=True),
        ],
        [
            Call(real(3, 5), real(3, 3), real(3, 3)),
            Call(real(3, 4), real(2, 2), real(2, 2)),
            Call(real(3, 4), real(3, 2), real(3, 1)),
        ],
        _partial_rope,
    ),
    Op(
        "softcapped_attention",
        [
            Call(*_QKV, 1.5, attn_mask=mask(5, 5)),
            Call(*_QKV, None, is_causal=True),
            Call(*_GROUPED, 0.7, attn_mask=real(4, 1, 6), is_causal=True, scale=2, enable_gqa=True),
        ],
        [Call(*_QKV, 0), Call(*_GROUPED, 1.0)],
        _softcapped,
        random_samples=[Call(*_QKV, 2.0, dropout_p=0.3)],
    ),
    Op(
        "sliding_window_attention",
        [
            *(Call(*_QKV, window) for window in (1, 2, 10**12)),
            Call(*_QKV, 2, is_causal=False, scale=0.3),
            Call(*_QKV, 3, attn_mask=mask(2, 1, 1, 5)),
            Call(*_QKV, 3, attn_mask=real(2, 5, 5)),
            Call(*_GROUPED, 3, enable_gqa=True),
            Call(*_LONG, 7, is_causal=False),
            Call(real(3, 2), real(4, 2), real(4, 1), 2),
            Call(real(2, 0, 2), real(2, 3, 2), real(2, 3, 2), 1),
        ],
        [
            Call(*_QKV, 0),
            Call(*_QKV, 1.5),
            Call(*_GROUPED, 2),
            Call(real(3, 2), real(2, 2), real(2, 2), 2),
            Call(*_QKV, 2, attn_mask=mask(4)),
        ],
        _sliding_window,
        random_samples=[Call(*_QKV, 3, dropout_p=0.3)],
    ),
    Op(
        "paged_attention",
        [
            Call(real(3, 4, 1, 3), *_PAGES, _TABLE, below(7, 3, low=1)),
            Call(real(3, 2, 3, 3), *_PAGES, _TABLE, below(7, 3), scale=0.3),
            Call(real(3, 2, 2, 3), *_PAGES, _TABLE, below(7, 3, low=2), is_causal=False),
            Call(constant(3, 2, 1, 3), *_FIXED_PAGES, _TABLE, below(1, 3)),
            Call(constant(0, 2, 1, 3), *_FIXED_PAGES, below(5, 0, 3), below(7, 0)),
        ],
        [
            Call(real(3, 3, 1, 3), *_PAGES, _TABLE, below(7, 3)),
            Call(real(3, 2, 1, 4), *_PAGES, _TABLE, below(7, 3)),
            Call(real(3, 2, 1, 3), *_PAGES, _TABLE, below(9, 3, low=7)),
            Call(real(3, 2, 1, 3), *_PAGES, below(9, 3, 3, low=5), below(7, 3, low=1)),
            Call(real(3, 2, 1, 3), *_PAGES, real(3, 3), below(7, 3)),
        ],
        _paged,
    ),
    Op(
        "attention_layer_norm",
        [
            Call(*_QKV, real(4), real(4)),
            Call(*_QKV, None, real(4), 0.1, is_causal=True, scale=0.3),
            Call(*_QKV, real(4), None, 0.1, attn_mask=mask(5, 5)),
            Call(*_QKV, real(4), real(4), 0.1, attn_mask=real(5, 5)),
            Call(*_GROUPED, None, None, 0.1, enable_gqa=True),
            Call(constant(3, 2), constant(4, 2), constant(4, 3), real(3), None, 0.1),
            Call(real(2, 0, 2), real(2, 3, 2), real(2, 3, 2), real(2)),
        ],
        [Call(*_QKV, real(3)), Call(*_QKV, None, real(2, 4)), Call(*_GROUPED)],
        _attention_layer_norm,
        random_samples=[Call(*_QKV, real(4), None, 0.1, dropout_p=0.3)],
    ),
    Op(
        "rms_norm_mul_add",
        [
            Call(real(2, 5), real(5), real(5)),
            Call(real(2, 3, 4), real(4), real(2, 3, 4), 0.1),
            Call(real(2, 3, 4), real(3, 4), real(2, 1, 1), eps=0.1),
            Call(constant(3), real(), real(1)),
            Call(real(0, 4), real(4), real(0, 4)),
        ],
        [
            Call(real(2, 3), real(2), real(3)),
            Call(real(3), real(3), real(2, 3)),
            Call(real(), real(), real()),
            Call(below(3, 3), real(3), real(3)),
        ],
        _rms_norm_mul_add,
    ),
]
