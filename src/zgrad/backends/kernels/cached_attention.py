"""Attention for generation, in which each row of a batch has one new token."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel
from zgrad.backends.kernels.dot_product_attention import attention
from zgrad.backends.storage import Array


def _flops(keys: Array, _values: Array, query: Array, *rest: Any) -> int:
    """4 * query elements * the most keys that one may see"""
    *_, window = rest
    return 4 * int(query.size * min(keys.shape[2], window))


@kernel("attention", 6, _flops, writes=2)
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
    """Store each row's key and value at its position, and attend to the `window` that ends there.

    `keys` and `values` are (batch, kv heads, room, width). The next three, and the result, have a
    length of 1.
    """
    out = np.empty(query.shape, query.dtype)
    for row, at in enumerate(positions.tolist()):
        keys[row, :, at], values[row, :, at] = key[row, :, 0], value[row, :, 0]
        seen = np.s_[row : row + 1, :, max(0, at + 1 - window) : at + 1]
        operands = query[row : row + 1], keys[seen], values[seen]
        out[row] = attention.reference(*operands, None, False, scale, 0.0, 0)[0][0]
    return out
