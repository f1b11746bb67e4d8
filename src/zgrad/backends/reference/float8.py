"""The two 8-bit floating-point formats, whose codes are held as uint8."""

import functools

import numpy as np

from zgrad.backends.storage import Array

# Each format's mantissa bits, and the code of its largest finite number. The next code is NaN in
# E4M3, which has no infinity, and infinity in E5M2.
FORMATS = {"e4m3": (3, 0x7E), "e5m2": (2, 0x7B)}
_SIGN, _NAN = 0x80, 0x7F


@functools.cache
def _magnitudes(format: str) -> Array:
    """What the codes without a sign would mean, if none stood for infinity or NaN."""
    bits = FORMATS[format][0]
    exponent, mantissa = np.divmod(np.arange(_SIGN), 2**bits)
    bias = 2 ** (6 - bits) - 1
    return np.asarray(((exponent > 0) + mantissa / 2**bits) * 2.0 ** (exponent.clip(1) - bias))


def code_values(format: str) -> Array:
    """The number for each of the 256 codes."""
    values, largest = _magnitudes(format).copy(), FORMATS[format][1]
    values[largest + 1 :] = np.inf
    values[min(largest + 2, _NAN) :] = np.nan
    return np.concatenate([values, -values])


def encode_fp8(x: Array, format: str, saturate: bool) -> Array:
    """The nearest code, or in a tie the even one. Overflow stops at the largest if `saturate`."""
    magnitudes, largest = _magnitudes(format), FORMATS[format][1]
    midpoints = (magnitudes[:-1] + magnitudes[1:]) / 2
    below, above = (np.searchsorted(midpoints, np.abs(x), side) for side in ("left", "right"))
    codes = np.minimum(np.where(below % 2, above, below), largest + (not saturate))
    return np.asarray(np.where(np.isnan(x), _NAN, codes) + _SIGN * np.signbit(x), np.uint8)
