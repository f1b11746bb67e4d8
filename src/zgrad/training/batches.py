"""Which examples go into each batch."""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.generator import Generator
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.ops.tensor.random import randint, randperm
from zgrad.training.examples import Example, Examples

Batch = list[Example]

_USUAL_LENGTH = 512
_GROUP_BATCHES = 50  # sorted by length together; more would pad less, but shuffle less too


class Batches(Protocol):
    """Training data. An epoch depends only on its number, so a run can resume anywhere."""

    def __len__(self) -> int:
        """The batches in an epoch."""

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]: ...

    def largest(self) -> Batch:
        """The first epoch's batch with the most tokens."""


def epoch_generator(seed: int, epoch: int) -> Generator:
    return Generator().manual_seed(seed + ((epoch + 1) << 32))


def _cut(numbers: Array, size: int) -> list[Array]:
    return [numbers[first : first + size] for first in range(0, len(numbers), size)]


def by_length(lengths: Array, batch_size: int) -> list[Array]:
    """The examples' numbers in batches, shortest first."""
    return _cut(np.argsort(lengths, kind="stable"), batch_size)


def in_order_of_length(examples: Examples, batch_size: int) -> Iterator[Batch]:
    return ([examples[n] for n in group] for group in by_length(examples.lengths(), batch_size))


class GroupedByLength:
    """Shuffles the examples, sorts each group of them by length, and shuffles the batches.

    `varied` gives an example as it is in one epoch, from a seed that is its own in that epoch.
    Unless it `sorts`, it only shuffles the examples.
    """

    def __init__(
        self,
        examples: Examples,
        batch_size: int,
        seed: int,
        varied: Callable[[Example, Sequence[int]], Example] = lambda example, _: example,
        sorts: bool = True,
    ) -> None:
        self._examples, self._batch_size, self._seed = examples, batch_size, seed
        self._varied, self._sorts = varied, sorts

    def __len__(self) -> int:
        return -(-len(self._examples) // self._batch_size)

    def largest(self) -> Batch:
        lengths = self._examples.lengths()
        return [self._examples[n] for n in max(self._numbers(0), key=lambda x: lengths[x].sum())]

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]:
        for batch in self._numbers(number)[first_batch:]:
            yield [self._varied(self._examples[n], (self._seed, number, n)) for n in batch.tolist()]

    def _numbers(self, epoch: int) -> list[Array]:
        generator, lengths = epoch_generator(self._seed, epoch), self._examples.lengths()
        shuffled = randperm(len(lengths), generator=generator).numpy()
        if not self._sorts:
            return _cut(shuffled, self._batch_size)
        # Small data gets smaller groups, or every epoch would have the very same batches.
        groups = _cut(shuffled, self._batch_size * min(_GROUP_BATCHES, -(-len(self) // 4)))
        batches = [x[rows] for x in groups for rows in by_length(lengths[x], self._batch_size)]
        return [batches[i] for i in randperm(len(batches), generator=generator).tolist()]


def in_parts(batches: Iterable[Batch], size: Callable[[Batch], int]) -> Iterator[Batch]:
    """Long rows go through the model a few at a time, in the memory that usual ones take.

    `size` counts the tokens that the model computes for some rows.
    """
    for batch in batches:
        room, left = len(batch) * _USUAL_LENGTH, batch
        while len(left) > 1 and size(left) > room:
            left = sorted(left, key=lambda example: -len(example.tokens))
            count = bisect.bisect(range(2, len(left)), room, key=lambda n: size(left[:n])) + 1
            yield left[:count]
            left = left[count:]
        yield left


def _windows(tokens: Array, starts: Array, length: int) -> Batch:
    """Each window's tokens and their successors. Past the end of `tokens`, nothing counts."""
    positions = starts[:, None] + np.arange(length + 1)
    window = tokens.take(positions, mode="clip").astype(np.int64)
    targets = np.where(positions[:, 1:] < len(tokens), window[:, 1:], IGNORED)
    return list(map(Example, window[:, :-1], targets))


class ShuffledWindows:
    """Cuts a stream of tokens into windows, at new places and in a new order each epoch."""

    def __init__(self, tokens: Array, length: int, batch_size: int, seed: int) -> None:
        self._tokens, self._batch_size, self._seed = tokens, batch_size, seed
        self._length = min(length, len(tokens) - 1)
        # Leave up to a window spare, for the cuts to move in.
        self._count = max(1, len(tokens) // self._length - 1)

    def __len__(self) -> int:
        return -(-self._count // self._batch_size)

    def largest(self) -> Batch:
        return next(self.epoch(0, 0))

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]:
        generator = epoch_generator(self._seed, number)
        spare = len(self._tokens) - self._count * self._length
        offset = randint(spare, (), generator=generator).item()
        starts = offset + self._length * randperm(self._count, generator=generator).numpy()
        for first in range(first_batch * self._batch_size, self._count, self._batch_size):
            yield _windows(self._tokens, starts[first : first + self._batch_size], self._length)


def consecutive_windows(tokens: Array, length: int, batch_size: int) -> Iterator[Batch]:
    """Batches in which every token but the first is a target exactly once."""
    length = min(length, len(tokens) - 1)
    groups = _cut(np.arange(0, len(tokens) - 1, length), batch_size)
    return (_windows(tokens, starts, length) for starts in groups)
