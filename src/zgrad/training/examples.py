"""Tokenized examples, and batches of those that are about as long."""

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.data.spool import SpooledNumbers
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.ops.tensor.random import randperm
from zgrad.training.batches import Batch, epoch_generator

_GROUP_BATCHES = 50  # sorted by length together; more would pad less, but shuffle less too


class Examples:
    """Sequences of tokens, end to end on disk. Each has a class, or a target after each token."""

    def __init__(self, pad_id: int, classified: bool) -> None:
        self._pad_id, self._classified = pad_id, classified
        self._tokens, self._targets = SpooledNumbers("i"), SpooledNumbers("i")
        self._ends = SpooledNumbers("q", [0])
        self._second_texts = SpooledNumbers("i")  # how many of a row's last tokens have type 1

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, tokens: Sequence[int], targets: Sequence[int], second_text: int = 0) -> None:
        self._second_texts.extend([second_text])
        self._tokens.extend(tokens)
        self._targets.extend(targets)
        self._ends.extend([len(self._tokens)])

    @property
    def targets(self) -> Array:
        return self._targets.values()

    def lengths(self) -> Array:
        return np.diff(self._ends.values())

    def among(self, ids: Collection[int]) -> set[int]:
        """Those of these tokens that are read or learned."""
        pieces = itertools.chain(self._tokens.pieces(), self._targets.pieces())
        return {id for piece in pieces for id in np.intersect1d(piece, list(ids)).tolist()}

    def as_bytes(self) -> Iterator[bytes]:
        """The same on every host."""
        for numbers in (self._tokens, self._targets, self._ends):
            yield from (piece.astype("<i8").tobytes() for piece in numbers.pieces())

    def batch(self, chosen: Array) -> Batch:
        """Padding is told by its position, since its token may also be the one that ends a text."""
        ends = self._ends.values()
        starts, lengths = ends[chosen], ends[chosen + 1] - ends[chosen]
        real = np.arange(lengths.max()) < lengths[:, None]
        places = np.where(real, starts[:, None] + np.arange(lengths.max()), 0)
        inputs = np.where(real, self._tokens.values()[places], self._pad_id).astype(np.int64)
        if self._classified:
            second = self._second_texts.values()[chosen]
            types = real & (np.arange(lengths.max()) >= (lengths - second)[:, None])
            parts = inputs, self.targets[chosen].astype(np.int64), real, types.astype(np.int64)
            return Batch(*map(from_numpy, parts if second.any() else parts[:3]))
        targets = np.where(real, self.targets[places], IGNORED).astype(np.int64)
        return Batch(from_numpy(inputs), from_numpy(targets))

    def groups_by_length(self, batch_size: int) -> list[Array]:
        """Each example once, shortest first."""
        return _cut(np.argsort(self.lengths(), kind="stable"), batch_size)

    def in_order_of_length(self, batch_size: int) -> Iterator[Batch]:
        return map(self.batch, self.groups_by_length(batch_size))


def _cut(numbers: Array, size: int) -> list[Array]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


class GroupedByLength:
    """Shuffles the examples, sorts each group of them by length, and shuffles the batches."""

    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed

    def __len__(self) -> int:
        return -(-len(self._examples) // self._batch_size)

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]:
        generator, lengths = epoch_generator(self._seed, number), self._examples.lengths()
        shuffled = randperm(len(lengths), generator=generator).numpy()
        # Small data gets smaller groups, or every epoch would have the very same batches.
        group_size = self._batch_size * min(_GROUP_BATCHES, -(-len(self) // 4))
        batches = [
            batch
            for group in _cut(shuffled, group_size)
            for batch in _cut(group[np.argsort(lengths[group], kind="stable")], self._batch_size)
        ]
        order = randperm(len(batches), generator=generator).tolist()
        return (self._examples.batch(batches[i]) for i in order[first_batch:])
