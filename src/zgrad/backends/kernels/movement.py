"""Copies, casts and indexing."""

from typing import Any

import numpy as np

from zgrad.backends.dtypes import bfloat16
from zgrad.backends.kernels.declaration import kernel, no_flops, per_element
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


@kernel("movement", 2, no_flops, writes=1, converts=True, takes_complex=True)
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


@kernel("movement", 1, no_flops, converts=True, takes_complex=True)
def take(x: Array, *indices: Array | None) -> Array:
    """Advanced indexing, with an array of positions for some dimensions and None for the rest."""
    return np.asarray(x[selector(indices)], dtype=x.dtype, order="C")


@kernel("movement", 2, no_flops, writes=1, takes_complex=True)
def put(target: Array, values: Array, accumulate: bool, *indices: Array | None) -> None:
    """Assign to, or add to, the elements that `take` would read."""
    where: Any = selector(indices)
    if not accumulate:
        target[where] = values
    elif target.dtype == np.float32 and np.abs(values).max(initial=0) > 2.0**70:
        np.add.at(wide := target.astype(np.float64), where, values)  # a partial sum may not fit
        target[where] = wide[where]
    else:
        np.add.at(target, where, values)


@kernel("movement", 1, no_flops, takes_complex=True)
def nonzero(x: Array) -> Array:
    """The positions of the elements that are not zero, as (count, x.ndim)."""
    return np.argwhere(x).astype(np.int64, order="C")


@kernel("movement", 2, per_element(1), writes=1)
def put_reduced(target: Array, values: Array, reduce: str, *indices: Array | None) -> None:
    """Combine `values` into the elements that `take` would read."""
    combine: Any = {"prod": np.multiply, "amax": np.maximum, "amin": np.minimum}[reduce]
    combine.at(target, selector(indices), values)


@kernel("movement", 2, no_flops, takes_complex=True)
def embedding(weight: Array, ids: Array) -> Array:
    return np.take(weight, ids, axis=0)


@kernel("movement", 2, per_element(1), takes_complex=True)
def embedding_backward(grad: Array, ids: Array, vocabulary: int, padding_id: int) -> Array:
    """`padding_id` gets no gradient; -1 means that there is none."""
    total = np.zeros((vocabulary, grad.shape[-1]), grad.dtype)
    np.add.at(total, ids, grad)
    if padding_id >= 0:
        total[padding_id] = 0
    return total
