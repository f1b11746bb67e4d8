"""Attention with capped scores, to a window of the keys, and to keys in a paged cache."""

import math

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_low
from zgrad.ops.checks import check_floats, checked_positions, named_sizes
from zgrad.ops.nn.attention import (
    composed_attention,
    prepare_attention,
    scaled_dot_product_attention,
)
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange

# A block of queries is a quarter of the window within these limits, so few scores are wasted.
_SMALLEST_BLOCK, _LARGEST_BLOCK = 96, 960


@autocast_low
def softcapped_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cap: float | None,
    *,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention`, with `softcap` on the scaled scores before they are masked.

    The scores are stored, unless `cap` is None.
    """
    op, operands = "softcapped_attention", (query, key, value, attn_mask, dropout_p, is_causal)
    if cap is None:
        return scaled_dot_product_attention(*operands, scale=scale, enable_gqa=enable_gqa)
    if not 0 < cap < math.inf:
        raise ValueError(f"{op}: cap must be positive and finite, got {cap}")
    q, k, v, mask, options, shape = prepare_attention(op, *operands, scale, enable_gqa)
    return composed_attention(q, k, v, mask, options, cap).reshape(shape)


@autocast_low
def sliding_window_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    window: int,
    *,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = True,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention` to the keys less than `window` positions from each query.

    Query i is at position `keys - queries + i`. It sees no later key if `is_causal`. Work and
    memory grow with length times window.
    """
    op = "sliding_window_attention"
    if whole_number(op, "window", window) < 1:
        raise ValueError(f"{op}: window must be at least 1, got {window}")
    q, k, v, mask, _, shape = prepare_attention(
        op, query, key, value, attn_mask, dropout_p, False, scale, enable_gqa
    )
    queries, keys = q.size(2), k.size(2)
    if queries > keys:
        raise RuntimeError(f"{op}: {queries} queries cannot be the last of {keys} positions")
    behind = min(window, keys) - 1
    ahead = 0 if is_causal else behind
    block = min(max(window // 4, _SMALLEST_BLOCK), _LARGEST_BLOCK)
    # Column c of `band` is the key `behind - c` positions before a block's first query.
    rows, columns = arange(min(block, queries)).unsqueeze(1), arange(block + behind + ahead)
    band = (columns >= rows) & (columns <= rows + behind + ahead)
    # Slices of the whole would each send back a gradient as long as the whole.
    key_blocks, value_blocks = k.split(block, 2), v.split(block, 2)

    results = []
    for number, part in enumerate(q.split(block, 2)):
        first, count = number * block, part.size(2)
        origin = keys - queries + first - behind
        start, end = max(origin, 0), min(origin + behind + count + ahead, keys)
        allowed = band[:count, start - origin : end - origin] if count else None
        if mask is not None and allowed is not None:
            given = mask if mask.size(2) == 1 else mask[:, :, first : first + count]
            given = given if mask.size(3) == 1 else given[..., start:end]
            allowed = given.where(allowed, -math.inf if mask.is_floating_point() else False)
        seen = (_span(blocks, block, start, end) for blocks in (key_blocks, value_blocks))
        results.append(
            scaled_dot_product_attention(
                part, next(seen), next(seen), allowed, dropout_p, scale=scale, enable_gqa=True
            )
        )
    return cat(results, 2).reshape(shape)


def _span(blocks: tuple[Tensor, ...], block: int, start: int, end: int) -> Tensor:
    """Positions `start` to `end` of what was split into `blocks`."""
    first = min(start // block, len(blocks) - 1)
    joined = cat(blocks[first : max(first + 1, -(-end // block))], 2)
    return joined[:, :, start - first * block : end - first * block]


def paged_attention(
    query: Tensor,
    key_pages: Tensor,
    value_pages: Tensor,
    page_table: Tensor,
    lengths: Tensor,
    *,
    is_causal: bool = True,
    scale: float | None = None,
) -> Tensor:
    """Attention for sequences of different `lengths` (batch), whose keys and values lie in pages.

    (batch, heads, queries, width), (pages, key_heads, page_size, width), (pages, key_heads,
    page_size, value_width) -> (batch, heads, queries, value_width). Position p of sequence b is in
    slot `p % page_size` of page `page_table[b, p // page_size]`; nothing past a sequence's length
    is read. Query i is at position `lengths[b] - queries + i`, and gives zeros if it sees no key.
    """
    op = "paged_attention"
    check_floats(op, query, key_pages, value_pages)
    sizes = named_sizes(
        op,
        query=(query, "batch heads queries width"),
        key_pages=(key_pages, "pages key_heads page_size width"),
        value_pages=(value_pages, "pages key_heads page_size value_width"),
        page_table=(page_table, "batch pages_each"),
        lengths=(lengths, "batch"),
    )
    page_size, queries = sizes["page_size"], sizes["queries"]
    if not (page_size and sizes["key_heads"]) or sizes["heads"] % sizes["key_heads"]:
        raise RuntimeError(
            f"{op}: pages must have slots, and heads that divide the query's;"
            f" got query {describe(query)} and key_pages {describe(key_pages)}"
        )
    capacity = sizes["pages_each"] * page_size
    lengths = checked_positions(op, lengths, capacity + 1, f"a length of at most {capacity}")
    sequence, position = (arange(capacity) < lengths.unsqueeze(1)).nonzero(as_tuple=True)
    pages = page_table[sequence, position // page_size]
    pages = checked_positions(op, pages, len(key_pages), f"{len(key_pages)} pages")
    keys, values = (x[pages, :, position % page_size] for x in (key_pages, value_pages))
    if not len(query):
        return query.new_zeros(*query.shape[:3], sizes["value_width"])

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        length, allowed = len(k), None
        if is_causal and queries > 1:
            allowed = arange(length) <= arange(length - queries, length).unsqueeze(1)
        k, v = k.transpose(0, 1), v.transpose(0, 1)
        return scaled_dot_product_attention(q, k, v, allowed, scale=scale, enable_gqa=True)

    counts = lengths.tolist()
    return cat(list(map(attend, query.split(1), keys.split(counts), values.split(counts))))
