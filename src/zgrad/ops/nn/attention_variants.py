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
    """Compute attention with `softcap` on the scaled scores, before they are masked.

    Gemma 2 attends in this way. The scores are stored, so memory grows with the square of the
    length, unless `cap` is None.

    Args:
        query: The queries, of shape (..., heads, queries, width).
        key: The keys, of shape (..., heads, keys, width).
        value: The values, of shape (..., heads, keys, value_width).
        cap: The positive limit of the scores, or None for `scaled_dot_product_attention`.
        attn_mask: A mask that broadcasts to (..., heads, queries, keys). A bool mask is true where
            attending is allowed, and a float mask is added to the scores.
        dropout_p: The probability of dropping each attention weight. Pass 0 when evaluating.
        is_causal: Whether query `i` sees only the keys up to and including key `i`.
        scale: The factor of the scores. The default is `1 / sqrt(width)`.
        enable_gqa: Whether keys and values may have fewer heads, each of which is then shared by a
            group of consecutive query heads.

    Returns:
        A tensor of shape (..., heads, queries, value_width).

    Example:
        >>> query, key = zgrad.tensor([[[100.0]]]), zgrad.tensor([[[1.0], [0.0]]])
        >>> value = zgrad.tensor([[[1.0], [0.0]]])
        >>> F.softcapped_attention(query, key, value, cap=1.0)  # scores of 1 and 0, not 100 and 0
        tensor([[[0.7311]]])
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
    """Compute attention in which each query sees only the keys that are near it.

    The queries are the last positions, as decoding needs, so query `i` is at position
    `keys - queries + i`. Work and memory grow with the length times the window.

    Args:
        query: The queries, of shape (..., heads, queries, width).
        key: The keys, of shape (..., heads, keys, width).
        value: The values, of shape (..., heads, keys, value_width).
        window: A query sees its own position and the `window - 1` before it.
        attn_mask: A mask that broadcasts to (..., heads, queries, keys). A bool mask is true where
            attending is allowed, and a float mask is added to the scores.
        dropout_p: The probability of dropping each attention weight. Pass 0 when evaluating.
        is_causal: If False, a query also sees the `window - 1` positions after it.
        scale: The factor of the scores. The default is `1 / sqrt(width)`.
        enable_gqa: Whether keys and values may have fewer heads, each of which is then shared by a
            group of consecutive query heads.

    Returns:
        A tensor of shape (..., heads, queries, value_width).

    Example:
        >>> query = key = zgrad.zeros(1, 4, 8)  # equal scores, so each result is a mean
        >>> value = zgrad.tensor([[[1.0], [2.0], [4.0], [8.0]]])
        >>> F.sliding_window_attention(query, key, value, window=2).flatten()
        tensor([1.0000, 1.5000, 3.0000, 6.0000])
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
        operands = part, next(seen), next(seen), allowed, dropout_p
        results.append(scaled_dot_product_attention(*operands, scale=scale, enable_gqa=True))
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
    """Compute attention for sequences of different lengths, whose cache is kept in pages.

    Position `p` of sequence `b` is in slot `p % page_size` of the page
    `page_table[b, p // page_size]`. Nothing past a sequence's length is read. Query `i` is at
    position `lengths[b] - queries + i`, and gives zeros if it sees no key.

    Args:
        query: The queries, of shape (batch, heads, queries, width).
        key_pages: The keys, of shape (pages, key_heads, page_size, width). `key_heads` must divide
            `heads`.
        value_pages: The values, of shape (pages, key_heads, page_size, value_width).
        page_table: Each sequence's page numbers, of shape (batch, pages_each).
        lengths: The number of positions in each sequence, of shape (batch,).
        is_causal: Whether a query sees only the keys up to its own position.
        scale: The factor of the scores. The default is `1 / sqrt(width)`.

    Returns:
        A tensor of shape (batch, heads, queries, value_width).

    Example:
        >>> values = zgrad.tensor([[1.0, 2.0], [3.0, 6.0]]).view(2, 1, 2, 1)  # two pages of two
        >>> query, keys = zgrad.zeros(1, 1, 1, 4), zgrad.zeros(2, 1, 2, 4)
        >>> table, lengths = zgrad.tensor([[1, 0]]), zgrad.tensor([3])
        >>> F.paged_attention(query, keys, values, table, lengths)  # the mean of 3, 6 and 1
        tensor([[[[3.3333]]]])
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
