"""Copies, casts and indexing."""

import numpy as np

from zgrad.backends.dtypes import bfloat16
from zgrad.backends.storage import Array

_QUIET_NAN = 0x7FC0


def _from_bfloat16(x: Array) -> Array:
    bits = np.asarray(x.view(np.uint16).astype(np.uint32) << np.uint32(16))
    return bits.view(np.float32)


def _to_bfloat16(x: Array) -> Array:
    """Keep the upper half of a float32's bits, rounding to nearest even."""
    x = x.astype(np.float32)
    bits = x.view(np.uint32).astype(np.int64)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(x), _QUIET_NAN, rounded).astype(np.uint16).view(bfloat16._numpy)


def _to_unsigned(x: Array) -> Array:
    """A negative float wraps around. Left to a plain cast, it would depend on the CPU."""
    with np.errstate(invalid="ignore"):
        return np.where(x < 0, x.astype(np.int64).astype(np.uint64), x.astype(np.uint64))


def copy(target: Array, source: Array) -> None:
    """Broadcast `source` into `target`, converting its dtype. A real target gets the real part."""
    if source.dtype != target.dtype:
        if source.dtype.kind == "c" and target.dtype.kind not in "bc":
            source = source.real
        if source.dtype == bfloat16._numpy:
            source = _from_bfloat16(source)
        if target.dtype == bfloat16._numpy:
            source = _to_bfloat16(source)
        elif source.dtype.kind == "f" and target.dtype.kind == "u":
            source = _to_unsigned(source)
    np.copyto(target, source, casting="unsafe")


def selector(indices: tuple[Array | None, ...]) -> tuple[Array | slice, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def take(x: Array, *indices: Array | None) -> Array:
    """Advanced indexing, with an array of positions for some dimensions and None for the rest."""
    return np.asarray(x[selector(indices)], dtype=x.dtype, order="C")


def put(target: Array, values: Array, accumulate: bool, *indices: Array | None) -> None:
    """Assign to, or add to, the elements that `take` would read."""
    if accumulate:
        np.add.at(target, selector(indices), values)  # type: ignore[arg-type]
    else:
        target[selector(indices)] = values


def nonzero(x: Array) -> Array:
    """The positions of the elements that are not zero, as (count, x.ndim)."""
    return np.argwhere(x).astype(np.int64, order="C")
