"""Which positions of an input each position of a result reads, along one axis at a time."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.storage import Array, Shape


class Axis(NamedTuple):
    """At output position o, tap t reads `o * stride + t * dilation - before`, or zero outside."""

    input: int
    output: int
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def after(self) -> int:
        """The padding that the last window reads; negative if it stops short of the end."""
        last = (self.output - 1) * self.stride + (self.taps - 1) * self.dilation - self.before
        return last + 1 - self.input

    def reach(self, tap: int) -> tuple[slice, slice]:
        """The outputs at which a tap lies inside the input, and the positions that it reads."""
        offset = tap * self.dilation - self.before
        first = max(0, -(offset // self.stride))
        count = max(0, min(self.output, (self.input - 1 - offset) // self.stride + 1) - first)
        start = first * self.stride + offset
        return slice(first, first + count), slice(start, start + count * self.stride, self.stride)


Window = tuple[Axis, ...]


def lengths(window: Window, field: str) -> Shape:
    return tuple(getattr(axis, field) for axis in window)


def reaches(window: Window) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap of the window, indices into the last axes: the tap's, and its `Axis.reach`."""
    for tap in itertools.product(*(range(axis.taps) for axis in window)):
        outputs, inputs = zip(*map(Axis.reach, window, tap), strict=True)
        yield (..., *tap), (..., *outputs), (..., *inputs)


@dataclass(frozen=True, eq=False)
class Taps:
    """A sparse matrix. Output o has the entries from `starts[o]` up to `starts[o + 1]`."""

    input: int
    starts: Array
    positions: Array  # int64, and rising within an output
    weights: Array  # float64

    @classmethod
    def where(
        cls, input: int, kept: Array | bool, positions: Array, weights: Array | float
    ) -> "Taps":
        """The `kept` entries of arrays that broadcast to (outputs, most taps)."""
        mask, places, factors = np.broadcast_arrays(kept, positions, weights)
        starts = np.concatenate([[0], mask.sum(1).cumsum()]).astype(np.int64)
        return cls(input, starts, places[mask].astype(np.int64), factors[mask].astype(np.float64))

    @property
    def output(self) -> int:
        return len(self.starts) - 1

    @functools.cached_property
    def transposed(self) -> "Taps":
        order = np.argsort(self.positions, kind="stable")
        outputs = np.repeat(np.arange(self.output, dtype=np.int64), np.diff(self.starts))
        starts = np.searchsorted(self.positions[order], np.arange(self.input + 1))
        return Taps(self.output, starts.astype(np.int64), outputs[order], self.weights[order])

    @functools.cached_property
    def plain_axis(self) -> Axis | None:
        """The same taps as a window with no padding or dilation, if there is such a one."""
        taps = int(self.starts[1]) if self.output else 0
        if not taps or (np.diff(self.starts) != taps).any():
            return None
        stride = int(self.positions[taps]) if self.output > 1 else self.input - taps + 1
        expected = np.arange(self.output)[:, None] * stride + np.arange(taps)
        if stride < 1 or (self.positions != expected.ravel()).any():
            return None
        axis = Axis(self.input, self.output, taps, stride, 1, 0)
        return axis if -axis.after < stride else None  # else it stops before the input does

    def by_rank(self) -> Iterator[tuple[Array, Array]]:
        """The outputs that have a first entry, and those entries; then the second, and so on."""
        counts = np.diff(self.starts)
        for rank in range(counts.max(initial=0)):
            outputs = np.flatnonzero(counts > rank)
            yield outputs, self.starts[outputs] + rank


Tables = tuple[Taps, ...]  # for an array's last axes
KEPT_TABLES = 32  # of each kind: few, since a long signal's is as large as the signal


@functools.lru_cache(maxsize=KEPT_TABLES)
def sliding_taps(axis: Axis, divisor: int | None = 1, counts_padding: bool = False) -> Taps:
    """Without a `divisor`, each window's own length divides it, with or without its padding."""
    first = np.arange(axis.output)[:, None] * axis.stride - axis.before
    positions = first + np.arange(axis.taps) * axis.dilation
    inside = (positions >= 0) & (positions < axis.input)
    counted = positions < axis.input + axis.before if counts_padding else inside
    divisors = divisor or np.maximum(counted.sum(1, keepdims=True), 1)
    return Taps.where(axis.input, inside, positions, 1 / divisors)


@functools.lru_cache(maxsize=KEPT_TABLES)
def adaptive_taps(input: int, output: int) -> Taps:
    """The means of `output` ranges that cover the input as evenly as they can."""
    numbers = np.arange(output)[:, None]
    first, past = numbers * input // max(output, 1), -(-(numbers + 1) * input // max(output, 1))
    positions = first + np.arange((past - first).max(initial=0))
    return Taps.where(input, positions < past, positions, 1 / np.maximum(past - first, 1))
