"""Matrix products in 8-bit integers.

Each factor's rows run along the summed dimension. They are padded to blocks of ROTATED elements,
and each block is multiplied by a Hadamard matrix. That leaves the product as it was, but spreads an
outlier over its block, so that SPAN elements of a row can share one scale: their largest magnitude,
which gets the code 127. If a span is not finite, its scale is NaN.

`scales` is (spans, rows), and `codes` is uint32 (panels, words, PANEL), for PANEL rows side by
side. Word `w` of a block holds code + 128 of elements w, w + 16, w + 32 and w + 48, lowest first.

The references compute in float32, since any other rounding would move some values to the next code.
"""

from typing import Any

import numpy as np

from zgrad.backends.kernels.declaration import kernel, per_element
from zgrad.backends.storage import Array

ROTATED, SPAN, PANEL, WORD_CODES = 64, 2048, 16, 4

_LARGEST = np.float32(127)
_SHIFTS = np.arange(0, 32, 8, dtype=np.uint32)[:, None]
# Without signs, a block's mean would pile up in one element. These spread it exactly evenly.
_SIGNS = np.array([(-1) ** (i & i >> 3).bit_count() for i in range(ROTATED)], np.float32)


def _rotated(x: Array, gains: Array | None) -> Array:
    """(rows, depth) -> (rows, padded depth), shrunk 8 times so that no sum overflows."""
    padded = np.pad(x.astype(np.float32), ((0, 0), (0, -x.shape[1] % ROTATED)))
    factors = np.resize(_SIGNS / np.float32(ROTATED), padded.shape[1])
    factors[: x.shape[1]] *= np.float32(1) if gains is None else gains.astype(np.float32)
    blocks = (padded * factors).reshape(-1, ROTATED)
    for distance in (1, 2, 4, 8, 16, 32):
        low, high = blocks.reshape(-1, 2, distance).swapaxes(0, 1)
        blocks = np.stack([low + high, low - high], 1)
    return np.asarray(blocks.reshape(padded.shape))


def _rounded(x: Array, gains: Array | None = None) -> tuple[Array, Array]:
    """The codes (rows, padded depth) as floats, and their scales."""
    with np.errstate(all="ignore"):
        codes = _rotated(x, gains)
        scales = np.empty((-(-x.shape[1] // SPAN), len(x)), np.float32)
        for span, scale in enumerate(scales):
            part = codes[:, span * SPAN : (span + 1) * SPAN]
            peak = np.abs(part).max(1, keepdims=True)
            peak[np.isinf(peak)] = np.nan
            boost = np.where(peak < 2.0**-64, 2.0**64, 1).astype(np.float32)  # against overflow
            part[:] = np.where(peak > 0, np.rint(part * boost * (_LARGEST / (peak * boost))), 0)
            scale[:] = peak[:, 0]
    return codes, scales


@kernel("matmul", 1, per_element(9))
def round_rows(x: Array) -> tuple[Array, Array]:
    """The `codes` and `scales` of a matrix."""
    codes, scales = _rounded(x)
    codes = (np.pad(codes, ((0, -len(x) % PANEL), (0, 0))) + 128).astype(np.uint32)
    words = (codes.reshape(-1, WORD_CODES, ROTATED // WORD_CODES) << _SHIFTS).sum(1, np.uint32)
    panels = words.reshape(len(codes) // PANEL, PANEL, codes.shape[1] // WORD_CODES)
    return panels.swapaxes(1, 2).copy(), scales


def _linear_flops(x: Array, _codes: Array, scales: Array, *_: Any) -> int:
    """2 * rows * inputs * outputs"""
    return 2 * x.size * int(scales.shape[1])


@kernel("matmul", 5, _linear_flops)
def int8_linear(
    x: Array, codes: Array, scales: Array, bias: Array | None, gains: Array | None
) -> Array:
    """`(x * gains) @ weight.T + bias`, where the first factor is rounded as the weight was."""
    left, left_scales = _rounded(x, gains)
    words = codes.swapaxes(1, 2).reshape(-1, 1, ROTATED // WORD_CODES)
    right = (words >> _SHIFTS & 255).reshape(len(codes) * PANEL, left.shape[1]) - 128.0
    result = np.zeros((len(x), scales.shape[1]), np.float32)
    result += np.float32(0) if bias is None else bias.astype(np.float32)
    with np.errstate(all="ignore"):
        left_scales *= np.float32(ROTATED) / _LARGEST**2
        for span, scale in enumerate(scales.astype(np.float32)):
            part = slice(span * SPAN, (span + 1) * SPAN)
            sums = left[:, part] @ right[: len(scale), part].T  # which float64 holds exactly
            result += sums.astype(np.float32) * np.outer(left_scales[span], scale)
    return result


def _add_linear_flops(_target: Array, *factors: Array) -> int:
    """2 * rows * inputs * outputs"""
    return _linear_flops(*factors)


@kernel("matmul", 4, _add_linear_flops, writes=1)
def add_int8_linear_(target: Array, x: Array, codes: Array, scales: Array) -> None:
    """`target += x @ weight.T`"""
    target[...] = int8_linear.reference(x, codes, scales, target, None)
