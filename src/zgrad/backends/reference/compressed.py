"""Matrices kept as bfloat16, or as blocks of codes that share a scale.

A row is padded to whole blocks. Without `scales`, `codes` (rows, width) are the values themselves.
Otherwise `scales` is (rows, blocks), and `codes` is int8 (rows, blocks * BLOCK) or, for four bits,
uint8 (rows, blocks * BLOCK / 2). Such a byte holds code + 8 twice: below for the first half of its
block, and above for the second.
"""

import numpy as np

from zgrad.backends.storage import Array

BLOCK = 32


def _expanded(codes: Array, scales: Array | None, width: int) -> Array:
    if scales is None:
        return codes
    rows, blocks = scales.shape
    if codes.dtype == np.uint8:
        halves = codes.reshape(rows, blocks, BLOCK // 2)
        codes = np.concatenate([halves & 15, halves >> 4], -1).astype(np.int8) - 8
    values = codes.reshape(rows, blocks, BLOCK) * scales[..., None]
    return np.asarray(values.reshape(rows, blocks * BLOCK)[:, :width])


def expand_rows(codes: Array, scales: Array | None, ids: Array, width: int) -> Array:
    """The rows `ids` (...) -> (..., width)."""
    flat = ids.ravel()
    rows = _expanded(codes[flat], None if scales is None else scales[flat], width)
    return np.asarray(rows.reshape(*ids.shape, width), order="C")


def compressed_matmul(
    x: Array, codes: Array, scales: Array | None, bias: Array | None, width: int, transposed: bool
) -> Array:
    """`x @ matrix + bias`, or `x @ matrix.T + bias`, for a matrix of (rows, width)."""
    matrix = _expanded(codes, scales, width)
    product = x @ (matrix.T if transposed else matrix)
    return np.asarray(product if bias is None else product + bias, order="C")
