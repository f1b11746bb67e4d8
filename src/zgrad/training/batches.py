"""Batches for the training loop."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.generator import Generator
from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.ops.tensor.random import randint, randperm

_USUAL_LENGTH = 512


class Batch(NamedTuple):
    inputs: Tensor  # (rows, length)
    targets: Tensor  # each input's successor, or IGNORED; for a classifier, each row's class
    mask: Tensor | None = None  # false for padding, where the model could otherwise see that
    token_types: Tensor | None = None  # 1 for the second text of a pair

    def rows(self, chosen: slice | Tensor, length: int | None = None) -> "Batch":
        """Those rows, cut to `length`."""

        def cut(whole: Tensor) -> Tensor:
            return (whole[chosen][:, :length] if whole.ndim > 1 else whole[chosen]).contiguous()

        return Batch(*map(cut, self[:2]), *(x if x is None else cut(x) for x in self[2:]))


def rows_at_once(rows: int, length: int) -> int:
    """Long rows go through the model a few at a time, in the memory that usual ones take."""
    return min(rows, max(1, rows * _USUAL_LENGTH // length))


def in_parts(batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows, so that a long one neither pads the others nor multiplies the memory."""
    for batch in batches:
        count, width = batch.inputs.shape
        if width <= _USUAL_LENGTH:
            yield batch
            continue
        real = values_of(batch.targets != IGNORED if batch.mask is None else batch.mask)
        lengths = width - real[:, ::-1].argmax(1)
        left = np.argsort(-lengths, kind="stable")
        while len(left):
            length = int(lengths[left[0]])
            alike = left[2 * lengths[left] > length] if length > _USUAL_LENGTH else left
            part = alike[: rows_at_once(count, length)]
            yield batch.rows(from_numpy(part), length)
            left = left[len(part) :]


class Batches(Protocol):
    """Training data. An epoch depends only on its number, so a run can resume anywhere."""

    def __len__(self) -> int:
        """The batches in an epoch."""

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]: ...


def epoch_generator(seed: int, epoch: int) -> Generator:
    return Generator().manual_seed(seed + ((epoch + 1) << 32))


def _windows(tokens: Array, starts: Array, length: int) -> Batch:
    """Each window's tokens and their successors. Past the end of `tokens`, nothing counts."""
    positions = starts[:, None] + np.arange(length + 1)
    window = tokens.take(positions, mode="clip").astype(np.int64)
    targets = np.where(positions[:, 1:] < len(tokens), window[:, 1:], IGNORED)
    return Batch(from_numpy(window[:, :-1].copy()), from_numpy(targets))


class ShuffledWindows:
    """Cuts a stream of tokens into windows, at new places and in a new order each epoch."""

    def __init__(self, tokens: Array, length: int, batch_size: int, seed: int) -> None:
        self._tokens, self._batch_size, self._seed = tokens, batch_size, seed
        self._length = min(length, len(tokens) - 1)
        # Leave up to a window spare, for the cuts to move in.
        self._count = max(1, len(tokens) // self._length - 1)

    def __len__(self) -> int:
        return -(-self._count // self._batch_size)

    def largest_shape(self) -> tuple[int, int]:
        return min(self._batch_size, self._count), self._length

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
    starts = np.arange(0, len(tokens) - 1, length)
    for first in range(0, len(starts), batch_size):
        yield _windows(tokens, starts[first : first + batch_size], length)
