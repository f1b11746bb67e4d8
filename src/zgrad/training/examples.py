"""Tokenized examples, and batches of those that are about as long."""

from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from zgrad.autograd.interop import from_numpy
from zgrad.autograd.ops.linear_loss import IGNORED
from zgrad.autograd.ops.random import randperm
from zgrad.backends.storage import Array
from zgrad.training.batches import Batch, epoch_generator

_GROUP_BATCHES = 50  # sorted by length together; more would pad less, but shuffle less too


class Examples:
    """Sequences of tokens, end to end. Each has a class, or else a target after each token."""

    def __init__(self, pad_id: int, classified: bool) -> None:
        self._pad_id, self._classified = pad_id, classified
        self._tokens, self.targets, self._ends = array("i"), array("i"), array("q", [0])

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, tokens: Sequence[int], targets: Sequence[int]) -> None:
        self._tokens.extend(tokens)
        self.targets.extend(targets)
        self._ends.append(len(self._tokens))

    def lengths(self) -> Array:
        return np.diff(np.asarray(self._ends))

    def as_bytes(self) -> Iterator[bytes]:
        """The same on every host."""
        return (np.asarray(x, "<i8").tobytes() for x in (self._tokens, self.targets, self._ends))

    def batch(self, chosen: Array) -> Batch:
        """Padding is told by its position, since its token may also be the one that ends a text."""
        ends = np.asarray(self._ends)
        starts, lengths = ends[chosen], ends[chosen + 1] - ends[chosen]
        real = np.arange(lengths.max()) < lengths[:, None]
        places = np.where(real, starts[:, None] + np.arange(lengths.max()), 0)
        inputs = np.where(real, np.asarray(self._tokens)[places], self._pad_id).astype(np.int64)
        all_targets = np.asarray(self.targets)
        if self._classified:
            return Batch(*map(from_numpy, (inputs, all_targets[chosen].astype(np.int64), real)))
        targets = np.where(real, all_targets[places], IGNORED).astype(np.int64)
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
