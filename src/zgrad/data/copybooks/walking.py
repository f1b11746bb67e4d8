"""Going through a layout's fields, for a batch of records at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import no_value, texts_of
from zgrad.data.copybooks.decoding import CodePage, decode
from zgrad.data.copybooks.framing import Frames
from zgrad.data.copybooks.layout import Item

Offset = int | Array  # in the records: one for all, until a table of varying length has passed
_VARCHAR_LEVEL = 49


class Fault(NamedTuple):
    records: Array  # whether each has it
    cause: Callable[[int], str]  # for one of them


class Walk:
    """`columns` has the cells by name, and `faults` what is wrong with the records."""

    def __init__(self, frames: Frames, record: Item, page: CodePage) -> None:
        self._frames, self._page, self._size = frames, page, record.size
        self._count, self._shortest = len(frames.lengths), int(frames.lengths.min())
        self.columns: list[tuple[str, Array]] = []
        self.faults: list[Fault] = []
        self.texts: list[Array] = []  # the bytes of the fields that have characters
        self._is_odd = np.zeros(self._count, bool)
        self._latest: dict[Item, Array] = {}  # each field's cells, which a counter's are among
        end = self._item(record, 0, np.ones(self._count, bool), ())
        ends = np.broadcast_to(end if frames.is_varying else record.size, self._count)
        last = [*record.fields()][-1].entry.name or "FILLER"
        self._fault(
            frames.lengths > ends,
            lambda n: (
                f"it has {frames.lengths[n]} bytes, but the copybook's last field, {last}, ends"
                f" after {ends[n]}"
            ),
        )

    def _fault(self, records: Array, cause: Callable[[int], str]) -> None:
        if records.any():
            self.faults.append(Fault(records, cause))

    def _item(self, item: Item, at: Offset, present: Array, index: tuple[int, ...]) -> Offset:
        """Returns where it ends. `index` has the subscripts of the tables around it."""
        at, most = at + item.slack, item.entry.occurs
        if not most or (item.stored and not item.columns and not item.counter):
            return self._occurrence(item, at, present, index, most or 1)
        counts = self._counts(item, item.counter, present) if item.counter else most
        if not item.columns and not item.is_varying:
            return at + counts * item.size
        end = at
        for n in range(most):
            here, start = present & (n < counts), end if item.is_varying else at + n * item.size
            end = np.where(here, self._occurrence(item, start, here, (*index, n + 1)), end)
        return end if item.is_varying else at + counts * item.size

    def _counts(self, item: Item, counter: Item, present: Array) -> Array:
        cells, entry = self._latest[counter], item.entry
        counts = cells if cells.dtype.kind == "f" else np.where(cells == b"", b"0", cells)
        counts = np.nan_to_num(counts.astype(float))
        is_wrong = present & ((counts < entry.fewest) | (counts > entry.occurs))
        self._fault(
            is_wrong,
            lambda n: (
                f"{counter.column} is {texts_of(cells[n : n + 1])[0] or 'blank'}, but"
                f" {entry.name or 'FILLER'} occurs {entry.fewest} to {entry.occurs} times"
            ),
        )
        return np.where(present & ~is_wrong, counts, 0).astype(int)

    def _occurrence(
        self, item: Item, at: Offset, present: Array, index: tuple[int, ...], times: int = 1
    ) -> Offset:
        if item.stored:
            self._field(item, at, times * item.size, present, index)
            return at + times * item.size
        end, length = at, None
        for area in item.areas:
            if len(area) > 1:
                end = self._views(area, end, present, index)
            elif length is not None and area[0].stored and area[0].stored.storage == "text":
                self._field(area[0], end, area[0].size, present, index, length)
                end = end + area[0].size
            else:
                end = self._item(area[0], end, present, index)
            length = self._latest.get(area[0]) if _is_varchar(item) else None
        return end if item.is_varying else at + item.size

    def _field(
        self,
        item: Item,
        at: Offset,
        size: int,
        present: Array,
        index: tuple[int, ...],
        length: Array | None = None,
    ) -> None:
        """`length` is how many characters count."""
        subscripts = f"({','.join(map(str, index))})" if index else ""
        name, lengths = (item.column or "FILLER") + subscripts, self._frames.lengths
        if np.max(at) + size > self._shortest:
            whole = "" if self._frames.is_varying else f"; the copybook describes {self._size}"
            self._fault(
                is_cut := present & (at + size > lengths),
                lambda n: f"it has {lengths[n]} bytes, which end before {name} does{whole}",
            )
            present = present & ~is_cut
        if not item.column or not item.stored:
            return
        data = self._frames.data
        if isinstance(at, int):
            raw = data[at : at + size]
        else:
            raw = np.take_along_axis(
                data, np.minimum(at + np.arange(size)[:, None], len(data) - 1), 0
            )
        if length is not None:
            raw = raw * (np.arange(size)[:, None] < length * (1 + item.stored.is_national))
        if not present.all():
            raw = raw * present
        storage = item.stored.storage
        if item.stored.has_characters:
            self.texts.append(raw)
        cells, is_bad, is_odd = decode(raw, item.stored, self._page)
        kind = f"{self._page.codec} text" if storage == "text" else f"{storage} decimal"
        self._fault(
            is_bad & present,
            lambda n: f"{name} holds X'{raw[:40, n].tobytes().hex().upper()}', which is not {kind}",
        )
        self._is_odd |= is_odd & present
        self._latest[item] = cells = _kept(cells, present)
        self.columns.append((name, cells))

    def _views(
        self, views: list[Item], at: Offset, present: Array, index: tuple[int, ...]
    ) -> Offset:
        """A view is missing where its bytes are not valid. It is a fault only if none's are."""
        outer_faults, was_odd = self.faults, self._is_odd
        ends, found, own_faults = [], [], []
        has_clean = np.zeros(self._count, bool)
        for view in views:
            first = len(self.columns)
            self.faults, self._is_odd = [], np.zeros(self._count, bool)
            ends.append(self._item(view, at, present, index))
            own_faults += self.faults
            if view.columns:
                is_bad = np.logical_or.reduce([fault.records for fault in self.faults])
                found.append((range(first, len(self.columns)), is_bad, self._is_odd))
                has_clean |= ~(is_bad | self._is_odd)
        for columns, is_bad, is_odd in found:
            for n in columns:
                name, cells = self.columns[n]
                self.columns[n] = name, _kept(cells, ~(is_bad | (is_odd & has_clean)))
        self.faults, self._is_odd = outer_faults, was_odd | (present & ~has_clean & bool(found))
        for fault in own_faults:
            self._fault(fault.records & ~has_clean, fault.cause)
        if all(isinstance(end, int) for end in ends):
            return max(ends)
        return np.asarray(np.max(np.broadcast_arrays(*ends), axis=0))


def _is_varchar(group: Item) -> bool:
    """As Db2 declares one: a binary length, and room for the longest text."""
    items = [area[0] for area in group.areas if area[0].entry.level == _VARCHAR_LEVEL]
    storages = [x.stored.storage for x in items if x.stored and x.size > 1 and not x.entry.occurs]
    return len(group.areas) == 2 and storages == ["binary", "text"] and items[0].size <= 4


def _kept(cells: Array, wanted: Array) -> Array:
    return cells if wanted.all() else np.where(wanted, cells, no_value(cells))
