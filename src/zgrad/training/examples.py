"""Tokenized examples, kept on disk."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.spool import SpooledNumbers


class Example(NamedTuple):
    """One sequence that a model reads, and what it should make of that."""

    tokens: Sequence[int] | Array
    targets: Sequence[float] | Array = ()  # as the task likes: a class, or one for each token
    token_types: Sequence[int] | Array = ()  # 1 for the second text of a pair; none if all are 0
    row: int = 0  # the index of its record, among those that were tokenized together


class Examples:
    """Each of their fields lies end to end in a file of its own."""

    def __init__(self, examples: Iterable[Example], target_type: type = int) -> None:
        codes = "i", "i" if target_type is int else "f", "b"
        self._fields = [SpooledNumbers(code) for code in codes]
        self._ends = [SpooledNumbers("q", [0]) for _ in codes]
        self._rows = SpooledNumbers("q")
        for example in examples:
            self._rows.extend([example.row])
            for numbers, field, ends in zip(example[:3], self._fields, self._ends, strict=True):
                field.extend(numbers)
                ends.extend([len(field)])

    def __len__(self) -> int:
        return len(self._ends[0]) - 1

    def __getitem__(self, number: int) -> Example:
        spans = (ends.values()[number : number + 2] for ends in self._ends)
        fields = (x.values()[a:b] for x, (a, b) in zip(self._fields, spans, strict=True))
        return Example._make((*fields, self._rows.values().item(number)))

    @property
    def targets(self) -> Array:
        return self._fields[1].values()

    def lengths(self) -> Array:
        return np.diff(self._ends[0].values())

    def among(self, ids: Collection[int]) -> set[int]:
        """Those of these tokens that are read or are targets."""
        pieces = itertools.chain(*(field.pieces() for field in self._fields[:2]))
        return {id for piece in pieces for id in np.intersect1d(piece, list(ids)).tolist()}

    def as_bytes(self) -> Iterator[bytes]:
        """The same on every host."""
        for numbers in (*self._fields[:2], self._ends[0]):
            yield from (x.astype(f"<{x.dtype.kind}8").tobytes() for x in numbers.pieces())
