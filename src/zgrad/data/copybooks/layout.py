"""Where a record's fields lie, and what their columns are called."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from zgrad.data.copybooks.fields import MOST_RECORD_BYTES, Field, field_of
from zgrad.data.copybooks.grammar import CopybookError, Entry, parse_copybook
from zgrad.data.reading import Cobol
from zgrad.data.rows import MOST_COLUMNS

_SIGN_FLAGS = {"LEADING", "TRAILING", "SEPARATE"}


@dataclass(eq=False)
class Item:
    """A field, or a group of areas. An area's items are views of the same bytes."""

    entry: Entry
    path: list[str]  # its groups' names, and its own
    stored: Field | None = None
    areas: list[list["Item"]] = field(default_factory=list)
    column: str = ""  # without subscripts; empty for a group and a FILLER
    counter: "Item | None" = None  # of its occurrences
    slack: int = 0  # the bytes before it that align it
    size: int = 0  # of one occurrence, at most
    is_varying: bool = False  # in that size
    columns: int = 0  # that all its occurrences give

    @property
    def extent(self) -> int:
        return self.size * (self.entry.occurs or 1)

    def fields(self) -> Iterator["Item"]:
        if self.stored:
            yield self
        for area in self.areas:
            for item in area:
                yield from item.fields()


def layout_of(text: str, cobol: Cobol | None) -> Item:
    """The record that a copybook's `text` describes."""
    record = _Builder(cobol).item(parse_copybook(text), [], 0, "", set())
    if not record.columns:
        raise CopybookError(1, "it has no field with a name")
    _name_columns([item for item in record.fields() if item.columns])
    return record


class _Builder:
    def __init__(self, cobol: Cobol | None) -> None:
        self._cobol = cobol
        self._fields: list[Item] = []  # so far

    def item(self, entry: Entry, groups: list[str], at: int, usage: str, signs: set[str]) -> Item:
        """`at` is its offset. `usage` and `signs` are what its groups declare."""
        item = Item(entry, [*groups, entry.name] if entry.name else groups)
        usage, signs = entry.usage or usage, (entry.flags & _SIGN_FLAGS) or signs
        if entry.depending:
            item.counter = self._counter(entry)
        if entry.children:
            self._fill(item, at, usage, signs)
        else:
            item.stored = stored = field_of(entry, usage, entry.flags | signs, self._cobol)
            item.slack, item.size = -at % stored.alignment, stored.size
            item.columns = int(bool(entry.name) and stored.storage != "skip")
            self._fields.append(item)
        item.columns *= entry.occurs or 1
        if item.extent > MOST_RECORD_BYTES or item.columns > MOST_COLUMNS:
            limits = f"{MOST_RECORD_BYTES:,} bytes and {MOST_COLUMNS:,} fields"
            raise CopybookError(entry.line, f"a record may have at most {limits}")
        return item

    def _fill(self, group: Item, start: int, usage: str, signs: set[str]) -> None:
        at = end = start
        for entry in group.entry.children:
            # Several records in one file share their bytes, with no REDEFINES.
            is_view = bool(entry.redefines or entry.level == 1) and bool(group.areas)
            names = [x.entry.name.upper() for x in group.areas[-1]] if is_view else []
            if entry.redefines and entry.redefines not in names:
                raise CopybookError(entry.line, f"{entry.redefines} is not the item before it")
            if not is_view:
                at = end
                group.areas.append([])
            item = self.item(entry, group.path, at, usage, signs)
            group.areas[-1].append(item)
            end = max(end, at + item.slack + item.extent)
            group.columns += item.columns
            group.is_varying |= item.is_varying or item.counter is not None
        group.size = end - start
        if group.entry.occurs > 1:
            slack = -group.size % max(x.stored.alignment for x in group.fields() if x.stored)
            if slack and self._cobol != "ibm":
                cause = "only IBM's compiler has a settled layout for SYNC within this OCCURS"
                raise CopybookError(group.entry.line, f"{cause}; spell out its slack as FILLER")
            group.size += slack

    def _counter(self, entry: Entry) -> Item:
        name, *groups = entry.depending
        named = [
            item
            for item in self._fields
            if item.entry.name.upper() == name and {*groups} <= {*map(str.upper, item.path)}
        ]
        stored = named[-1].stored if named else None
        if not stored or stored.storage not in ("zoned", "packed", "binary") or stored.scale:
            raise CopybookError(entry.line, f"{name} must be a whole number earlier in the record")
        return named[-1]


def _name_columns(items: list[Item]) -> None:
    """Fields that share a name take as many of their groups' names as tell them apart."""
    for depth in range(1, max(len(item.path) for item in items) + 1):
        names = [item.column or ".".join(item.path[-depth:]) for item in items]
        counts = Counter(map(str.upper, names))
        for item, name in zip(items, names, strict=True):
            item.column = name if counts[name.upper()] == 1 else ""
    seen: Counter[str] = Counter()
    for item in (item for item in items if not item.column):
        name = ".".join(item.path)
        seen[name.upper()] += 1
        item.column = f"{name}.{seen[name.upper()]}"
