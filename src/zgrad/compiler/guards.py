"""What must be as it was for a recording to stand in for the step's Python."""

import itertools
import operator
from collections.abc import Callable, Iterable, Mapping, ValuesView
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

    def pin(self, storage: Storage) -> None:
        """The tensors over it must stay there, and stay frozen or not."""
        self._storages.append(storage)
        self._rebinds.append(storage.rebinds)

    def seal(self) -> None:
        self._values = self._current_values()

    def hold(self) -> bool:
        values = self._current_values()
        return (
            len(values) == len(self._values)
            and all(map(operator.is_, values, self._values))
            and list(map(_rebinds_of, self._storages)) == self._rebinds
            and all(holds() for holds in self._conditions)
        )

    def _current_values(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self._tables.values()))
