"""Arguments for the 8-bit products, and those kernels one number at a time."""

from typing import Any

import numpy as np

from zgrad.backends.kernels.int8_products import PANEL, ROTATED, SPAN, round_rows
from zgrad.backends.storage import Array
from zgrad.testing.kernels.draws import Draws

_F = np.float32


def _sizes(draw: Draws) -> tuple[int, int, int]:
    """Rows, depth and columns. Now and then one is past a band, a span or a strip."""
    limits = [(20, 200, 20), (160, 70, 20), (7, SPAN + 200, 7), (20, 70, 150)][draw.integer(0, 3)]
    m, k, n = (draw.size(most, most - 300 if most > SPAN else 0) for most in limits)
    return m, k, n


def _factors(draw: Draws, m: int, k: int, n: int) -> tuple[Array, ...]:
    weight = round_rows.reference(draw.floats((n, k)))
    return draw.floats((m, k)), *map(draw.laid_out, weight)


def sample_round_rows(draw: Draws) -> tuple[Any, ...]:
    return (draw.floats(_sizes(draw)[:2]),)


def sample_linear(draw: Draws) -> tuple[Any, ...]:
    m, k, n = _sizes(draw)
    return *_factors(draw, m, k, n), draw.maybe_vector(n), draw.maybe_vector(k)


def sample_add_linear(draw: Draws) -> tuple[Any, ...]:
    m, k, n = _sizes(draw)
    return draw.floats((m, n)), *_factors(draw, m, k, n)


def _hadamard(block: list[Any]) -> list[Any]:
    """By Sylvester's recursion."""
    if (half := len(block) // 2) == 0:
        return block
    pairs = list(zip(_hadamard(block[:half]), _hadamard(block[half:]), strict=True))
    return [a + b for a, b in pairs] + [a - b for a, b in pairs]


def _rounded(row: Array) -> tuple[list[int], list[Any]]:
    """A row's codes, and each span's scale."""
    values = [*row.astype(_F), *[_F(0)] * (-len(row) % ROTATED)]
    signs = [
        _F((-1) ** (low & high).bit_count() / ROTATED) for high in range(8) for low in range(8)
    ]
    rotated = []
    for start in range(0, len(values), ROTATED):
        block = zip(values[start : start + ROTATED], signs, strict=True)
        rotated += _hadamard([value * sign for value, sign in block])
    scales = [max(map(abs, rotated[at : at + SPAN])) for at in range(0, len(values), SPAN)]
    gains = [_F(127) / (scale or _F(1)) for scale in scales]
    return [round(float(x * gains[i // SPAN])) for i, x in enumerate(rotated)], scales


def _place(element: int) -> tuple[int, int]:
    """An element's word, and its shift in that."""
    block, offset = divmod(element, ROTATED)
    return 16 * block + offset % 16, 8 * (offset // 16)


def plain_round_rows(x: Array) -> list[Any]:
    rows = [_rounded(row) for row in np.pad(x, ((0, -len(x) % PANEL), (0, 0)))]
    words = np.zeros((len(rows) // PANEL, -(-x.shape[1] // ROTATED) * 16, PANEL), np.int64)
    for i, (codes, _) in enumerate(rows):
        for element, code in enumerate(codes):
            word, shift = _place(element)
            words[i // PANEL, word, i % PANEL] += code + 128 << shift
    by_span = zip(*(scales for _, scales in rows[: len(x)]), strict=True)
    return [*words.ravel().tolist(), *(float(scale) for span in by_span for scale in span)]


def plain_add_linear(target: Array, x: Array, codes: Array, scales: Array) -> list[Any]:
    places = [_place(element) for element in range(4 * codes.shape[1])]
    columns = [
        [(int(codes[j // PANEL, word, j % PANEL]) >> shift) % 256 - 128 for word, shift in places]
        for j in range(scales.shape[1])
    ]
    results = []
    for i, (left, left_scales) in enumerate(map(_rounded, x)):
        for j, right in enumerate(columns):
            total, products = _F(target[i, j]), [a * b for a, b in zip(left, right, strict=True)]
            for span, scale in enumerate(left_scales):
                step = scale * (_F(ROTATED) / _F(127**2)) * _F(scales[span, j])
                total += _F(sum(products[span * SPAN : (span + 1) * SPAN])) * step
            results.append(float(total))
    return results


def plain_linear(
    x: Array, codes: Array, scales: Array, bias: Array | None, gains: Array | None
) -> list[Any]:
    start = np.broadcast_to(0 if bias is None else bias, (len(x), scales.shape[1]))
    return plain_add_linear(
        start, x if gains is None else x.astype(_F) * gains.astype(_F), codes, scales
    )
