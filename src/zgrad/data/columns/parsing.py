"""Reading a column of numbers or dates, and deciding which convention it is written in."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import distinct, no_value, texts_of
from zgrad.data.cells import as_label
from zgrad.data.columns.dates import ORDERS, read_dates
from zgrad.data.columns.numbers import POINTS, read_numbers
from zgrad.data.columns.shapes import Signs
from zgrad.data.reading import Reading
from zgrad.data.rows import plain_name
from zgrad.data.sources.stored import StoredCells, is_blank

_SAMPLE = 1000  # cells that show what a column may be
_READERS = {"number": read_numbers, "date": read_dates}
_CONVENTIONS = {"number": POINTS, "date": ORDERS}
_ADVICE = {
    "number": "say which mark is the decimal one, with --decimal . or --decimal ,",
    "date": "give the order of day, month and year, as in --date-order dmy or --date-order mdy",
}


class Parsed(NamedTuple):
    kind: str
    convention: str
    values: Array  # float64
    signs: Signs

    @property
    def faults(self) -> Array:
        return np.flatnonzero(np.isinf(self.values))


class RawColumn:
    """One column's cells, less those that the user calls `missing`."""

    def __init__(self, cells: StoredCells, name: str, missing: Sequence[str] = ()) -> None:
        self.name, self.count, self._cells, self._missing = name, len(cells), cells, missing

    def __iter__(self) -> Iterator[Array]:
        batches = self._cells.column(self.name)
        return map(self._blanked, batches) if self._missing else batches

    def _blanked(self, batch: Array) -> Array:
        cells, indices = distinct(batch)
        words = {plain_name(as_label(word)) for word in self._missing}
        is_word = np.array([plain_name(as_label(x)) in words for x in texts_of(cells)])
        return np.where(is_word[indices], no_value(batch), batch)

    def text(self, row: int) -> str:
        batches = iter(self)
        while row >= len(batch := next(batches)):
            row -= len(batch)
        return texts_of(batch[row : row + 1])[0].strip()

    def fault(self, row: int, cause: str) -> ValueError:
        place, text = self._cells.place(row), self.text(row)[:40]
        return ValueError(f"{place}: {text!r} in the column {self.name!r} {cause}")

    def parsed(self, kind: str, is_known: bool = False) -> list[Parsed]:
        """Each different way in which all of it can be read; or else the nearest one.

        Unless it `is_known` to be of that kind, there is none if most of a sample is not.
        """
        read, sample, merits = _READERS[kind], self._sample(), {}
        for convention in _CONVENTIONS[kind]:
            signs = Signs()
            values = np.concatenate([[], *(read(cells, convention, signs) for cells in sample)])
            merits[convention] = np.isinf(values).sum(), np.isfinite(values).sum()
        fewest, most = min(merits.values())
        if fewest > most and not is_known:
            return []
        ways = []
        for convention in (x for x, (faults, _) in merits.items() if faults == fewest):
            values, signs, start = np.empty(self.count), Signs(), 0
            for cells in self:
                values[start : (start := start + len(cells))] = read(cells, convention, signs)
            ways.append(Parsed(kind, convention, values, signs))
            if not signs.forms and not len(ways[-1].faults):
                break
        whole = [way for way in ways if not len(way.faults)]
        return whole or [min(ways, key=lambda way: len(way.faults))]

    def _sample(self) -> list[Array]:
        sample: list[Array] = []
        for batch in self:
            filled = np.flatnonzero(~is_blank(batch))
            if len(filled):
                sample.append(batch[filled[:: -(-len(filled) // _SAMPLE)]])
            if 2 * sum(map(len, sample)) > _SAMPLE:
                break
        return sample


class Conventions:
    """Decides whether 1,234 is a thousand, and whether 01/02/2024 is in January.

    `earlier` has what each form meant in the training table, if this one was saved like that.
    """

    def __init__(self, reading: Reading, delimiter: str, earlier: Mapping[str, str]) -> None:
        self._given = {"number": reading.decimal, "date": reading.date_order}
        self._delimiter, self._earlier = delimiter, earlier
        self._shown: dict[str, set[str]] = {"number": set(), "date": set()}
        self._meanings: dict[str, set[str]] = {}

    @property
    def spellings(self) -> dict[str, str]:
        """What each form meant, if it was the same throughout."""
        return {form: min(x) for form, x in sorted(self._meanings.items()) if len(x) == 1}

    def settled(self, ways: list[Parsed]) -> Parsed | None:
        """If the user, or the column itself, leaves no doubt."""
        given = [way for way in ways if way.convention == self._given[way.kind]]
        ways = given or self._likely(ways)
        if any(not np.array_equal(ways[0].values, x.values, equal_nan=True) for x in ways[1:]):
            return None
        if len(ways) == 1 and ways[0].signs.forms:
            self._shown[ways[0].kind].add(ways[0].convention)
            self._note(ways[0])
        return ways[0]

    def chosen(self, column: RawColumn, ways: list[Parsed]) -> Parsed:
        """For a column that is in doubt, after all the others have been `settled`."""
        if way := self.settled(ways):
            return way
        ways = self._likely(ways)
        kind, signs = ways[0].kind, ways[0].signs
        earlier = {self._earlier.get(form, "") for form in signs.forms}
        for conventions in (self._shown[kind], earlier, {self._usual(kind, signs)}):
            for way in ways:
                if conventions == {way.convention}:
                    return self._note(way)
        differs = (a.values != b.values for a, b in itertools.pairwise(ways))
        row = int(np.argmax(np.logical_or.reduce([*differs]) & ~np.isnan(ways[0].values)))
        raise column.fault(row, f"can be read in two ways; {_ADVICE[kind]}")

    def _note(self, way: Parsed) -> Parsed:
        for form in way.signs.forms:
            self._meanings.setdefault(form, set()).add(way.convention)
        return way

    def _likely(self, ways: list[Parsed]) -> list[Parsed]:
        """31/01/24 may be 2024-01-31 or 2031-01-24. A short year seldom comes first, so that
        counts only if it brings the dates closer together, or if it did so in training."""
        if len(ways) == 1 or ways[-1].convention != "ymd" or "ymd" in self._earlier.values():
            return ways
        spans = [np.ptp(way.values[~np.isnan(way.values)]) for way in ways]
        return ways if spans[-1] < min(spans[:-1]) else ways[:-1]

    def _usual(self, kind: str, signs: Signs) -> str:
        if kind == "date":
            return "dmy" if all("." in form for form in signs.forms) else ""
        is_plain = signs.forms == {"."} and self._delimiter != ";" and "€" not in signs.units
        return "." if is_plain or (signs.forms == {","} and signs.units & {*"$£¥"}) else ""
