"""A batch whose rows lie end to end in one sequence, so that nothing is computed for padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F

Rows = Sequence[Sequence[int] | Array]


def padded(rows: Sequence[Sequence[float] | Array], fill: float) -> Tensor:
    """A batch that is not packed: (rows, the longest), of `fill`'s type."""
    array = np.full((len(rows), max(map(len, rows))), fill)
    for row, numbers in zip(array, rows, strict=True):
        row[: len(numbers)] = numbers
    return from_numpy(array)


class Packing(NamedTuple):
    """A backbone takes this as its attention mask, with `ids` as its input.

    It then gives the states of only the `wanted` tokens, and its last block computes no others.
    """

    tokens: Array  # (tokens), as are the next two
    positions: Array  # each token's in its row
    ends: Array  # after the last token that follows it in any row
    places: list[Array]  # of each row's tokens
    wanted: Array | None = None  # in rising order; None for all
    ahead: int = 1  # tokens that each row's text has after these, as a last target

    @classmethod
    def of(cls, rows: Rows, shared: bool = False) -> "Packing":
        """If `shared`, a prefix that rows have in common lies there once.

        The rows then form a tree, which is laid out depth first: all that follows a token in any
        row comes straight after it.
        """
        arrays = [np.asarray(row, np.int64) for row in rows]
        order = sorted(range(len(rows)), key=lambda n: arrays[n].tobytes() if shared else b"")
        tokens, positions, ends = np.empty((3, sum(map(len, arrays))), np.int64)
        places, previous, count = list(arrays), np.empty(0, np.int64), 0
        for number in order:
            row, common = arrays[number], 0
            if shared:
                differs = tokens[previous[: len(row)]] != row[: len(previous)]
                common = int(np.append(differs, True).argmax())
            own = np.concatenate([previous[:common], np.arange(count, count + len(row) - common)])
            count += len(row) - common
            tokens[own], positions[own], ends[own] = row, np.arange(len(row)), count
            places[number] = previous = own
        return cls(tokens[:count], positions[:count], ends[:count], places)

    @property
    def ids(self) -> Tensor:
        return from_numpy(self.tokens[None])

    def spans(self, causal: bool, window: int | None = None, is_last: bool = False) -> Tensor:
        """For `packed_attention`. A `window` that hides any token needs rows that share none."""
        numbers = np.arange(len(self.tokens))
        ends = self.ends
        if window and self.positions.max() >= window:
            ends = np.minimum(ends, numbers + window)
        spans = np.stack([numbers if causal else numbers - self.positions, ends])
        if is_last and self.wanted is not None:
            spans = np.searchsorted(self.wanted, spans)
        return from_numpy(spans.astype(np.int32))

    def only_wanted(self, x: Tensor) -> Tensor:
        return x if self.wanted is None else tokens_at(x, self.wanted)


def tokens_at(x: Tensor, places: Array) -> Tensor:
    """Of (..., tokens, width). An embedding does this, and its gradient, on native kernels."""
    table = x.movedim(-2, 0)
    rows = F.embedding(from_numpy(places), table.flatten(1))
    return rows.unflatten(1, table.shape[1:]).movedim(0, -2)
