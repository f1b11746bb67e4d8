"""A table's cells, kept on disk so that they can be read again one column at a time."""

import bisect
import marshal
from collections.abc import Iterator

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import Batch
from zgrad.data.copybooks.reader import Copybook
from zgrad.data.rows import MOST_COLUMNS, find_name, plain_name
from zgrad.data.spool import Spool

UNNAMED = "Unnamed: "  # and its position, as pandas calls a column with no name

_Stored = tuple[np.dtype[np.generic], int, int]  # with its start and stop in the spool


class StoredCells:
    def __init__(self, source: str, has_names: bool = True) -> None:
        self.source, self.has_names = source, has_names
        self.delimiter = ""
        self.copybook: Copybook | None = None
        self.categorical: set[str] = set()
        self._spool = Spool()
        self._names: dict[str, str] = {}  # by their plain form
        self._columns: dict[str, dict[int, _Stored]] = {}  # and then by batch
        self._rows: list[tuple[str, _Stored, _Stored]] = []  # each batch's place, lines and numbers
        self._starts = [0]

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def add(self, batch: Batch) -> set[str]:
        """Returns the names of the batch's columns."""
        added: set[str] = set()
        for position, (given, cells) in enumerate(zip(batch.names, batch.columns, strict=True)):
            if not given.strip() and is_blank(cells).all():
                continue
            spelled = " ".join(given.split()) or f"{UNNAMED}{position}"
            name = self._names.setdefault(plain_name(spelled), spelled)
            if name in added:
                raise ValueError(f"{self.source}: two columns are called {name!r}")
            if len(self._names) > MOST_COLUMNS:
                raise ValueError(f"{self.source} has over {MOST_COLUMNS:,} columns, the limit")
            added.add(name)
            self._columns.setdefault(name, {})[len(self._rows)] = self._store(cells)
            if given in batch.categorical:
                self.categorical.add(name)
        self._rows.append((batch.place, self._store(batch.lines), self._store(batch.numbers)))
        self._starts.append(len(self) + len(batch.lines))
        self.delimiter = batch.delimiter
        return added

    def find(self, name: str) -> str:
        """The source's own spelling of a column's name."""
        return self._names.get(plain_name(name)) or find_name(name, self.names, self.source)

    def rename(self, names: list[str]) -> None:
        """For columns that are known by their positions."""
        if len(names) != len(self._columns):
            count = len(self._columns)
            raise ValueError(f"{self.source} has {count} columns, but training had {len(names)}")
        self._columns = dict(zip(names, self._columns.values(), strict=True))
        self._names = {plain_name(name): name for name in names}

    def column(self, name: str) -> Iterator[Array]:
        """Its cells, a batch at a time."""
        stored = self._columns[self.find(name)]
        for index, count in enumerate(np.diff(self._starts)):
            yield self._load(stored[index]) if index in stored else np.zeros(count, "S1")

    def row_numbers(self) -> Array:
        return np.concatenate([self._load(x).astype(np.uint32) for _, _, x in self._rows])

    def place(self, row: int) -> str:
        index = bisect.bisect_right(self._starts, row) - 1
        place, lines, _ = self._rows[index]
        return f"{place} {self._load(lines)[row - self._starts[index]]}"

    def _store(self, cells: Array) -> _Stored:
        start = len(self._spool)
        self._spool.append(marshal.dumps(cells.tolist()) if cells.dtype == "O" else cells.tobytes())
        return cells.dtype, start, len(self._spool)

    def _load(self, stored: _Stored) -> Array:
        dtype, data = stored[0], self._spool.read(*stored[1:])
        return np.array(marshal.loads(data), object) if dtype == "O" else np.frombuffer(data, dtype)


def is_blank(cells: Array) -> Array:
    blank: Array = cells == b"" if cells.dtype.kind in "SO" else np.isnan(cells)
    return blank
