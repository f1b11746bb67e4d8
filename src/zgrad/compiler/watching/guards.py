"""What must be as it was for a recording to stand in for the step's Python."""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain, compress, starmap
from typing import Any, NamedTuple

from zgrad.backends._native import Storage

_rebinds_of = operator.attrgetter("rebinds")


class _Fact(NamedTuple):
    where: str  # as the user would write it
    value: Any
    args: tuple[Any, ...] = ()


class Guards:
    """Facts about Python's state. Those of a kind are read in one native loop, to be quick."""

    def __init__(self) -> None:
        self._facts = defaultdict[Callable[..., Any], list[_Fact]](list)  # by what reads them
        self._collections: list[Collection[Any]] = []
        self._items: list[_Fact] = []  # of all those collections in a row
        self._rewinds: list[tuple[Any, Callable[[], Any], Callable[[Any], None]]] = []
        self._conditions: list[Callable[[], bool]] = []
        self._storages: list[Storage] = []
        self._rebinds: list[int] = []
        self.seal()

    def add(self, where: str, read: Callable[..., Any], *args: Any) -> Any:
        """`read(*args)` must stay what it is now. Returns that."""
        self.expect(value := read(*args), where, read, *args)
        return value

    def expect(self, value: Any, where: str, read: Callable[..., Any], *args: Any) -> None:
        self._facts[read].append(_Fact(where, value, args))

    def add_items(self, where: str, *views: Collection[Any]) -> None:
        """A container, or a dict's keys and values, must keep the present items in their order."""
        self.add(where, len, views[0])
        self._collections += filter(len, views)
        self._items += [_Fact(where, item) for view in views for item in view]

    def add_rewind(self, get: Callable[[], Any], put: Callable[[Any], None]) -> None:
        """How `rewound` brings back one thing's present value."""
        self._rewinds.append((get(), get, put))

    def require(self, holds: Callable[[], bool]) -> None:
        self._conditions.append(holds)

    def pin(self, storage: Storage) -> None:
        """The tensors over it must stay there, and stay frozen or not."""
        self._storages.append(storage)
        self._rebinds.append(storage.rebinds)

    def seal(self) -> None:
        """Take in the facts that have been added."""
        self._loops: list[tuple[Any, ...]] = [
            (read, *zip(*(fact.args for fact in facts), strict=True))
            for read, facts in self._facts.items()
        ]
        self._sealed = [*chain.from_iterable(self._facts.values()), *self._items]
        self._values = [fact.value for fact in self._sealed]

    def changed(self) -> str | None:
        """The first thing that is not as it was."""
        try:
            return None if all(map(operator.is_, self._readings(), self._values)) else self._find()
        except ValueError:  # which an empty cell raises
            return "a variable, by deleting it"

    def hold(self) -> bool:
        for holds in self._conditions:
            if not holds():
                return False
        return self.changed() is None and not self.have_moved()

    def have_moved(self) -> bool:
        return list(map(_rebinds_of, self._storages)) != self._rebinds

    @contextmanager
    def rewound(self) -> Iterator[None]:
        """Within the block, variables, attributes and containers are as they were."""
        with ExitStack() as undo:
            for value, get, put in self._rewinds if self.changed() else ():
                if (now := get()) is not value:
                    put(value)
                    undo.callback(put, now)
            yield

    def rebind(self, change: Callable[[Any], Any]) -> None:
        """Give each variable and attribute what `change` makes of its value."""
        for value, _, put in self._rewinds:
            if (new := change(value)) is not value:
                put(new)

    def _find(self) -> str | None:
        pairs = zip(self._sealed, self._readings(), strict=False)
        suspects = compress(pairs, map(operator.is_not, self._readings(), self._values))
        return next((fact.where for fact, now in suspects if not _is_same(fact.value, now)), None)

    def _readings(self) -> Iterator[Any]:
        # The lengths come before the items, which another length would shift.
        return chain(*starmap(map, self._loops), *self._collections)


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is type(b) is float:
        return bool(a.hex() == b.hex())
    return a is b or (type(a) is type(b) and type(a) in (int, str, bytes) and a == b)
