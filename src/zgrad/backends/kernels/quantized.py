"""Matrices kept as bfloat16 or as blocks of codes that share a scale, and 8-bit floats.

A row is padded to whole blocks. Without `scales`, `codes` (rows, width) are the values themselves.
Otherwise `scales` is (rows, blocks), and `codes` is int8 (rows, blocks * BLOCK) or, for four bits,
uint8 (rows, blocks * BLOCK / 2). Such a byte holds code + 8 twice: below for the first half of its
block, and above for the second.
"""

import functools
from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, no_flops
from zgrad.backends.storage import Array

BLOCK = 32


def _product_flops(x: Array, codes: Array, *rest: Any) -> int:
    """2 * rows * inputs * outputs"""
    _scales, _bias, width, _transposed = rest
    return 2 * len(x) * len(codes) * int(width)


def _expanded(codes: Array, scales: Array | None, width: int) -> Array:
    if scales is None:
        return codes
    rows, blocks = scales.shape
    if codes.dtype == np.uint8:
        halves = codes.reshape(rows, blocks, BLOCK // 2)
        codes = np.concatenate([halves & 15, halves >> 4], -1).astype(np.int8) - 8
    values = codes.reshape(rows, blocks, BLOCK) * scales[..., None]
    return np.asarray(values.reshape(rows, blocks * BLOCK)[:, :width])


@kernel("movement", 3, no_flops)
def expand_rows(codes: Array, scales: Array | None, ids: Array, width: int) -> Array:
    """The rows `ids` (...) -> (..., width)."""
    flat = ids.ravel()
    rows = _expanded(codes[flat], None if scales is None else scales[flat], width)
    return np.asarray(rows.reshape(*ids.shape, width), order="C")


@kernel("matmul", 4, _product_flops)
def compressed_matmul(
    x: Array, codes: Array, scales: Array | None, bias: Array | None, width: int, transposed: bool
) -> Array:
    """`x @ matrix + bias`, or `x @ matrix.T + bias`, for a matrix of (rows, width)."""
    matrix = _expanded(codes, scales, width)
    product = x @ (matrix.T if transposed else matrix)
    return np.asarray(product if bias is None else product + bias, order="C")


# Each format's mantissa bits, and the code of its largest finite number. The next code is NaN in
# E4M3, which has no infinity, and infinity in E5M2.
FP8_FORMATS = {"e4m3": (3, 0x7E), "e5m2": (2, 0x7B)}
_SIGN, _NAN = 0x80, 0x7F


@functools.cache
def _magnitudes(format: str) -> Array:
    """What the codes without a sign would mean, if none stood for infinity or NaN."""
    bits = FP8_FORMATS[format][0]
    exponent, mantissa = np.divmod(np.arange(_SIGN), 2**bits)
    bias = 2 ** (6 - bits) - 1
    return np.asarray(((exponent > 0) + mantissa / 2**bits) * 2.0 ** (exponent.clip(1) - bias))


def code_values(format: str) -> Array:
    """The number for each of the 256 codes."""
    values, largest = _magnitudes(format).copy(), FP8_FORMATS[format][1]
    values[largest + 1 :] = np.inf
    values[min(largest + 2, _NAN) :] = np.nan
    return np.concatenate([values, -values])


@kernel("movement", 1, no_flops)
def encode_fp8(x: Array, format: str, saturate: bool) -> Array:
    """The nearest code, or in a tie the even one. Overflow stops at the largest if `saturate`."""
    magnitudes, largest = _magnitudes(format), FP8_FORMATS[format][1]
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    below, above = (np.searchsorted(midpoints, np.abs(x), side) for side in ("left", "right"))
    codes = np.minimum(np.where(below % 2, above, below), largest + (not saturate))
    return np.asarray(np.where(np.isnan(x), _NAN, codes) + _SIGN * np.signbit(x), np.uint8)
