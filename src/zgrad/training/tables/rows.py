"""A table's rows as the model takes them, and their batches."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.data.columns import Column, Description, Table
from zgrad.data.records import Record, Records
from zgrad.ops.tensor.random import randperm
from zgrad.training.batches import Batch, epoch_generator
from zgrad.training.examples import Example


def numbers_and_categories(inputs: Description) -> tuple[list[Column], list[Column]]:
    """The columns of the model's two arguments."""
    used = inputs.used
    return [x for x in used if x.kind != "category"], [x for x in used if x.kind == "category"]


@dataclass(frozen=True)
class Rows:
    """Some of a table's rows. The arrays are the whole table's, and `places` picks from them."""

    table: Table
    numbers: Array  # (columns, rows) of float32
    codes: Array  # (columns, rows) of int16
    answers: Array  # (rows) of classes or numbers; empty where there is no target
    places: Array

    @classmethod
    def taken_from(cls, table: Table, inputs: Description, answers: Array | None = None) -> "Rows":
        """The table gives each column up as it is copied, so none is in memory twice."""
        arrays = []
        for columns, dtype in zip(numbers_and_categories(inputs), ("f4", "i2"), strict=True):
            arrays.append(np.empty((len(columns), len(table)), dtype))
            for target, column in zip(arrays[-1], columns, strict=True):
                target[:] = table.pop(column.name)
        known = np.zeros(0) if answers is None else answers
        return cls(table, arrays[0], arrays[1], known, np.arange(len(table), dtype=np.uint32))

    def __len__(self) -> int:
        return len(self.places)

    def chosen(self, picks: Array | slice) -> "Rows":
        return replace(self, places=self.places[picks])

    def sample(self, most: int) -> "Rows":
        """Drawn at random, since a file's order may repeat with any period."""
        if len(self) <= most:
            return self
        order = randperm(len(self), generator=epoch_generator(0, 0)).numpy()
        return self.chosen(np.sort(order[:most]))

    @property
    def targets(self) -> Array:
        return self.answers[self.places]

    def inputs(self) -> tuple[Tensor, Tensor]:
        """The model's arguments."""
        numbers, codes = (x.take(self.places, 1) for x in (self.numbers, self.codes))
        return from_numpy(numbers).t(), from_numpy(codes.astype(np.int64)).t()

    def pieces(self, size: int) -> Iterator["Rows"]:
        return (self.chosen(slice(first, first + size)) for first in range(0, len(self), size))

    def batches(self, size: int) -> Iterator[Batch]:
        """In order."""
        numbers = range(len(self))
        return (_batch(numbers[first : first + size]) for first in numbers[::size])

    def of(self, batch: Batch) -> "Rows":
        return self.chosen(np.array([example.row for example in batch], np.int64))

    def records(self, names: list[str]) -> Records:
        """For a report. `names` are those of the numbers and then of the categories."""

        def fetch(number: int) -> Record:
            place, values = self.places.item(number), self.texts(number, names)
            return Record(self.table.place(place), values, "", self.table.row_numbers.item(place))

        return Records(len(self), fetch)

    def texts(self, number: int, names: list[str]) -> dict[str, str]:
        """Each column of one row, as it was understood."""
        place = self.places[number]
        values = zip(names, [*self.numbers[:, place], *self.codes[:, place]], strict=True)
        return {name: _as_text(self.table.description[name], value) for name, value in values}

    def fingerprint(self) -> str:
        """The same on every host."""
        digest = hashlib.sha256()
        for piece in self.pieces(1 << 16):
            numbers, codes = (x.take(piece.places, 1) for x in (self.numbers, self.codes))
            for array in (np.nan_to_num(numbers, nan=np.inf) + 0, codes, piece.targets):
                digest.update(array.astype(array.dtype.newbyteorder("<")).tobytes())
        return digest.hexdigest()


def _as_text(column: Column, value: np.number) -> str:
    if column.kind == "category":
        return [*column.categories, "(rare or new)", "(missing)"][int(value)]
    if np.isnan(value):
        return "(missing)"
    if column.kind == "date":
        return str(np.datetime64(round(float(value) * 1440), "m")).removesuffix("T00:00")
    return f"{value:.7g}"


def _batch(numbers: range | list[int]) -> Batch:
    return [Example((), (), (), number) for number in numbers]


class ShuffledRows:
    """Whole batches only, so that one recorded step serves all. Each epoch omits other rows."""

    def __init__(self, count: int, batch_size: int, seed: int) -> None:
        self._count, self._size, self._seed = count, min(batch_size, count), seed

    def __len__(self) -> int:
        return self._count // self._size

    def largest(self) -> Batch:
        return next(self.epoch(0, 0))

    def epoch(self, number: int, first_batch: int) -> Iterator[Batch]:
        order = randperm(self._count, generator=epoch_generator(self._seed, number)).numpy()
        for numbers in order[: len(self) * self._size].reshape(-1, self._size)[first_batch:]:
            yield _batch(numbers.tolist())
