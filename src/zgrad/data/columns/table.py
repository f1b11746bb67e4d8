"""A table as typed columns: recognised for training, or read as an earlier table was."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import texts_of
from zgrad.data.columns.categories import MISSING, category_codes, group_hashes
from zgrad.data.columns.description import Column, Description
from zgrad.data.columns.numbers import is_currency
from zgrad.data.columns.parsing import Conventions, Parsed, RawColumn
from zgrad.data.columns.recognising import as_category, numbers_or_dates, why_unused
from zgrad.data.reading import Reading
from zgrad.data.sources.opening import read_cells
from zgrad.data.sources.stored import StoredCells

_DEFAULTS = Reading()
_LARGEST = float(np.finfo(np.float32).max)


class Table:
    """`table[name]` is a column: float32 numbers, float64 days since 1970, or categories' codes.

    NaN or MISSING stands for no value. The cells stay on disk, so any column can be read again.
    """

    def __init__(self, cells: StoredCells, reading: Reading, description: Description) -> None:
        self.description, self.row_numbers = description, cells.row_numbers()
        self._cells, self._missing = cells, [*description.missing, *(reading.missing or ())]
        is_alike = cells.delimiter == description.delimiter
        earlier = description.spellings if is_alike else {}
        self._conventions = Conventions(reading, cells.delimiter, earlier)
        self._values: dict[str, Array] = {}

    def __len__(self) -> int:
        return len(self._cells)

    def __getitem__(self, name: str) -> Array:
        return self._values[name if name in self._values else self.description[name].name]

    def pop(self, name: str) -> Array:
        return self._values.pop(name if name in self._values else self.description[name].name)

    def place(self, row: int) -> str:
        """Where the user finds it, such as "claims.csv, line 17"."""
        return self._cells.place(row)

    def cells(self, name: str) -> Iterator[str]:
        """As they were written."""
        return (x for batch in self._cells.column(self._cells.find(name)) for x in texts_of(batch))

    def exact(self, name: str) -> Array:
        """Dates or numbers, as float64."""
        raw, columns = self._raw(name), self.description.columns
        own = self._cells.find(name)
        kinds = [x.kind for x in columns if x.name in (name, own) and x.kind in ("number", "date")]
        ways = [] if kinds else numbers_or_dates(raw)
        return self._conventions.chosen(raw, ways or _known(raw, [*kinds, "number"][0])).values

    def groups(self, name: str) -> Array:
        """A uint64 that is equal where the cells are, and 0 where they are missing."""
        return group_hashes(self._raw(name), len(self))

    def make_category(self, name: str) -> None:
        old = self.description[name]
        new = self._hold_codes(as_category(self._raw(old.name), must_stay=True))
        columns = [new if column is old else column for column in self.description.columns]
        self.description = self.description.with_(columns=columns)

    def listing(self) -> list[str]:
        """A line for each column."""
        columns = self.description.columns
        width = min(max((len(column.name) for column in columns), default=0), 40)
        return [f"{column.name:{width}}  {self._summary(column)}" for column in columns]

    def _summary(self, column: Column) -> str:
        if column.kind == "unused":
            return f"left out: {column.reason}"
        values = self._values.get(column.name, np.zeros(0))
        is_missing = values == MISSING if column.kind == "category" else np.isnan(values)
        details = ""
        if column.kind == "category":
            names = column.categories
            shown = ", ".join(name[:20] for name in names[:4]) + ", ..." * (len(names) > 4)
            details = f" with {len(names):,} value{'s' * (len(names) != 1)} ({shown})"
        elif not is_missing.all():
            ends = np.array([np.nanmin(values), np.nanmax(values)])
            if column.kind == "date":
                ends = np.floor(ends).astype(np.int64).view("M8[D]")
            details = " from {} to {}".format(*texts_of(ends))
        missing = f", {is_missing.sum():,} missing" if is_missing.any() else ""
        return f"{column.kind}{details}{missing}"

    def _raw(self, name: str) -> RawColumn:
        return RawColumn(self._cells, self._cells.find(name), self._missing)

    def _hold_codes(self, column: Column) -> Column:
        if column.kind == "category":
            codes = category_codes(self._raw(column.name), len(self), column.categories)
            self._values[column.name] = codes
        return column

    def _hold(self, name: str, way: Parsed) -> None:
        values = way.values
        if way.kind == "number" and (is_large := abs(values) > _LARGEST).any():
            raise self._raw(name).fault(int(is_large.argmax()), "is too large")
        self._values[name] = values.astype(np.float32) if way.kind == "number" else values

    def _decided(self, columns: Iterator[tuple[str, list[Parsed]]]) -> Iterator[tuple[str, Parsed]]:
        """Those in doubt come last, when the others have shown how the table is written."""
        doubtful = []
        for name, ways in columns:
            if way := self._conventions.settled(ways):
                yield name, way
            else:
                doubtful.append((name, ways[0].kind))
        for name, kind in doubtful:
            raw = self._raw(name)
            yield name, self._conventions.chosen(raw, _known(raw, kind))


def _known(raw: RawColumn, kind: str) -> list[Parsed]:
    ways = raw.parsed(kind, is_known=True)
    if len(faults := ways[0].faults):
        raise raw.fault(faults[0], f"is not a {kind}; correct it, or name it with --missing")
    return ways


def read_table(
    data: Any,
    reading: Reading = _DEFAULTS,
    *,
    needed: Collection[str] = (),
    ignore: Collection[str] = (),
    categorical: Collection[str] = (),
    numeric: Collection[str] = (),
) -> Table:
    """Recognise each column of files, dicts, an array or a data frame.

    The `needed` columns must be there, and are left out only if they are also to be ignored.
    """
    cells = read_cells(data, reading, [*needed, *ignore, *categorical, *numeric])
    needed, ignore, categorical, numeric = (
        set(map(cells.find, names)) for names in (needed, ignore, categorical, numeric)
    )
    for name in sorted(categorical & numeric):
        raise ValueError(f"the column {name!r} cannot be both --categorical and --numeric")
    missing, kept = reading.missing or [], needed | categorical | numeric
    table = Table(cells, reading, Description(columns=[]))
    columns = {name: Column(name=name, kind="unused", reason="ignored") for name in cells.names}

    def parsed() -> Iterator[tuple[str, list[Parsed]]]:
        for name in (name for name in cells.names if name not in ignore):
            raw = table._raw(name)
            if name in numeric:
                yield name, _known(raw, "number")
            elif name not in {*categorical, *cells.categorical} and (ways := numbers_or_dates(raw)):
                yield name, ways
            else:
                columns[name] = table._hold_codes(as_category(raw, name in kept))

    for name, way in table._decided(parsed()):
        if name not in kept and (reason := why_unused(name, way, cells.has_names)):
            columns[name] = columns[name].with_(reason=reason)
        else:
            unit = _unit(cells, name, way)
            columns[name] = Column.of({"name": name, "kind": way.kind, "unit": unit})
            table._hold(name, way)
    table.description = Description(
        columns=list(columns.values()),
        has_names=cells.has_names,
        missing=missing,
        delimiter=cells.delimiter,
        copybook=cells.copybook,
        spellings=table._conventions.spellings,
    )
    return table


def read_table_like(
    data: Any,
    description: Description,
    reading: Reading = _DEFAULTS,
    *,
    needed: Collection[str] = (),
) -> Table:
    """Read the columns that `description` uses, as the kinds that it gives them."""
    used = {column.name: column for column in description.used}
    cells = read_cells(data, reading, [*used, *needed], description.copybook)
    if not cells.has_names or not (description.has_names or used.keys() <= {*cells.names}):
        cells.rename([column.name for column in description.columns])
    for name in [*needed, *used]:
        cells.find(name)
    table = Table(cells, reading, description)
    for column in used.values():
        table._hold_codes(column)
    others = (column for column in used.values() if column.kind != "category")
    for name, way in table._decided((x.name, _known(table._raw(x.name), x.kind)) for x in others):
        unit, trained = _unit(cells, name, way), used[name].unit
        if unit and unit != trained and (trained or not (is_currency(unit) or unit == "%")):
            was = f"in {trained!r}" if trained else "plain numbers"
            raise ValueError(f"{cells.source}: {name!r} is in {unit!r}, but was {was} in training")
        table._hold(name, way)
    return table


def _unit(cells: StoredCells, name: str, way: Parsed) -> str:
    units = sorted(way.signs.units - {""})
    if len(units) > 1:
        raise ValueError(
            f"{cells.source}: the column {name!r} mixes {units[0]!r} and {units[1]!r}; convert its"
            " numbers to one of them"
        )
    return "".join(units)
