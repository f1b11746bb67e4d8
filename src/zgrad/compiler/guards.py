"""What must be as it was for a recording to stand in for the step's Python."""

import dis
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, ValuesView
from types import CellType, CodeType
from typing import Any

from zgrad.backends._native import Storage

_rebinds_of = operator.attrgetter("rebinds")


class Guards:
    def __init__(self) -> None:
        self._tables: dict[int, ValuesView[Any]] = {}
        self._values: list[Any] = []
        self._conditions: list[Callable[[], bool]] = []
        self._storages: list[Storage] = []
        self._rebinds: list[int] = []

    def watch(self, tables: Iterable[Mapping[Any, Any]], holds: Callable[[], bool] | None) -> None:
        """The tables, such as a module's attributes, must keep the values that `seal` finds."""
        self._tables.update((id(table), table.values()) for table in tables)
        if holds is not None:
            self._conditions.append(holds)

    def watches(self, table: Mapping[Any, Any]) -> bool:
        return id(table) in self._tables

    def watch_variables(self, function: Any) -> None:
        """The globals and the enclosing variables that it names must stay as they are now."""
        if not hasattr(function, "__code__"):
            return
        space, cells = function.__globals__, function.__closure__ or ()
        names = [name for name in _names_in(function.__code__) if name in space]

        def variables() -> list[Any]:
            return [*map(space.get, names), *map(_content, cells)]

        recorded = variables()

        def are_the_same() -> bool:
            now = variables()
            return all(map(operator.is_, now, recorded)) or all(map(_is_same, now, recorded))

        self._conditions.append(are_the_same)

    def pin(self, storage: Storage) -> None:
        """The tensors over it must stay there, and stay frozen or not."""
        self._storages.append(storage)
        self._rebinds.append(storage.rebinds)

    def seal(self) -> None:
        self._values = list(itertools.chain.from_iterable(self._tables.values()))

    def hold(self) -> bool:
        tables = self._tables.values()
        return (
            sum(map(len, tables)) == len(self._values)
            and all(map(operator.is_, itertools.chain.from_iterable(tables), self._values))
            and not self.have_moved()
            and all(holds() for holds in self._conditions)
        )

    def have_moved(self) -> bool:
        return list(map(_rebinds_of, self._storages)) != self._rebinds


def _names_in(code: CodeType) -> set[str]:
    """The globals that it, or a function within it, reads."""
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    own = {each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"}
    return own.union(*inner)


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _is_same(a: object, b: object) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float) and a == b)
