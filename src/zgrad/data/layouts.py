"""Which columns a task reads, and reading a row's values from them."""

import functools
import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from zgrad.data.cells import as_label, as_text, is_empty
from zgrad.data.rows import Row, plain_name, unknown_columns

T = TypeVar("T")
Values = dict[str, Any]  # by role, which is a column's usual name

WEIGHT_COLUMNS = ("weight", "sample_weight", "loss_weight")


def column_flag(role: str) -> str:
    return f"--{role.replace('_', '-')}-column"


@functools.lru_cache(1024)
def is_among(name: str, names: tuple[str, ...]) -> bool:
    """Whatever parts its words: a spreadsheet's "Text Pair" means `text_pair`."""
    own, *others = (re.sub(r"[ _.-]", "", x) for x in (name, *names))
    return own in others


class Cells:
    """A row's cells. It remembers which have been used."""

    def __init__(self, row: Row, ignored: Collection[str]) -> None:
        self.all = {name: cell for name, cell in row.cells.items() if name not in ignored}
        self.unused = {name: cell for name, cell in self.all.items() if not is_empty(cell)}

    def take(self, name: str, convert: Callable[[Any], T]) -> T:
        self.unused.pop(name, None)
        try:
            return convert(self.all.get(name))
        except ValueError as error:
            raise ValueError(f"{name!r} {error}") from None


@dataclass(frozen=True)
class Layout:
    """One set of columns that a task can learn from, each with the function that reads a cell."""

    columns: Mapping[str, Callable[[Any], Any]]
    optional: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    other_names: Sequence[Sequence[str]] = ()  # for `columns`, in other tools' files
    # Columns that would change what a row means. Each must be used, or else ignored on purpose.
    meaningful: tuple[str, ...] = WEIGHT_COLUMNS

    @property
    def roles(self) -> list[str]:
        return [*self.columns, *self.optional]

    def read(self, cells: Cells, names: Mapping[str, str], strict: bool) -> Values:
        """`names` has the column of each role that the row must have."""
        readers = {**self.columns, **(self.optional if strict else {})}
        return {role: cells.take(names.get(role, role), read) for role, read in readers.items()}

    def doubts(self, unused: Values, values: Values, is_named: bool) -> list[str]:
        """The unused columns that matter. `is_named` says whether the user chose the used ones."""
        return [
            name
            for name, cell in unused.items()
            if is_among(name, self.meaningful)
            and not (is_among(name, WEIGHT_COLUMNS) and as_label(str(cell)) == "1")
        ]


class RowReader:
    """Gives each row the first of `layouts` that it fills. `columns` renames some of the roles.

    Unless `strict`, it uses no column beside a layout's own, and refuses none. The cells of the
    `kept` columns go as they are into the value "kept". `usual` renames roles as a run did, which
    a file of plain text need not follow.
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        columns: Mapping[str, str],
        ignored: Collection[str] = (),
        strict: bool = True,
        kept: Collection[str] = (),
        usual: Mapping[str, str] = {},
    ) -> None:
        is_renamed, columns = bool(columns), {**usual, **columns}
        self.strict, self._ignored = strict, set(map(plain_name, ignored))
        self._kept = {name: plain_name(name) for name in kept}
        self._named = {role: plain_name(name) for role, name in columns.items()}
        self._unseen = {*self._ignored, *self._kept.values()}  # in the rows so far
        for name in self._ignored & set(self._named.values()):
            raise ValueError(f"the column {name!r} cannot be both used and ignored")
        self._forms = [
            (layout, dict(zip(layout.columns, names, strict=True)) | self._named)
            for layout in layouts
            if columns.keys() <= set(layout.roles)
            for names in [list(layout.columns), *(layout.other_names if strict else ())]
        ]
        if not self._forms:
            flags = " with ".join(map(column_flag, columns))
            kinds = ", or ".join(" and ".join(layout.columns) for layout in layouts)
            raise ValueError(f"{flags} does not apply; the data for this model must have {kinds}")
        self.wanted = [set(names.values()) for _, names in self._forms]
        self.takes_plain_text = not is_renamed and any(
            list(names) == ["text"] for _, names in self._forms
        )

    def check_found(self, flag: str, names: Collection[str]) -> None:
        """Once the rows are read, some row must have had each column that the flag names."""
        for name in (name for name in names if plain_name(name) in self._unseen):
            raise ValueError(f"{flag}: the data has no column {name!r}")

    def values(self, row: Row, is_first: bool) -> Values:
        self._unseen.difference_update(row.cells)
        cells = Cells(row, self._ignored)
        fitting = [form for form in self._forms if cells.all.keys() >= {*form[1].values()}]
        if not fitting:
            missing = max(self.wanted, key=lambda x: len(x & cells.all.keys())) - cells.all.keys()
            found = unknown_columns(self.wanted, list(row.cells))
            raise ValueError(found if is_first else f"the row has no {min(missing)!r}")
        # Where tables were joined, the other layouts' cells are there too, but empty.
        filled = (form for form in fitting if cells.unused.keys() & form[1].values())
        layout, names = next(filled, fitting[0])
        values = layout.read(cells, names, self.strict)
        if not self.strict:
            return values
        for name in layout.doubts(cells.unused, values, bool(self._named)):
            roles = [] if is_among(name, WEIGHT_COLUMNS) else layout.optional
            typed = shlex.quote(name)
            uses = "".join(f"{column_flag(role)} {typed} to use it, or " for role in roles)
            raise ValueError(
                f"{name!r} may change what the row means, but would not be used; give {uses}"
                f"--ignore {typed} to leave it out"
            )
        if kept := {name: row.cells[x] for name, x in self._kept.items() if x in row.cells}:
            for name in self._kept.values():  # so that a bad one is refused before any is printed
                Cells(row, ()).take(name, functools.partial(as_text, allow_json=True))
            values["kept"] = kept
        return values | {"split": plain_name(str(cells.unused.get("split", "")))}
