"""The memory that all the recordings of one function share, since only one runs at a time."""

import sys
import weakref
from collections.abc import Callable, Collection
from functools import partial

from zgrad.backends import _native
from zgrad.backends.storage import Array, empty, root_of, settle, storage_of
from zgrad.compiler.passes.arena import BYTE
from zgrad.compiler.program import Part


class Workspace:
    def __init__(self) -> None:
        self.arena = empty((0,), BYTE)
        # For each recording, what runs in this arena, and a loan for each gradient that it leaves.
        self.programs = weakref.WeakKeyDictionary[object, tuple[list[Part], dict[int, Loan]]]()
        self._loans: Collection[Loan] = ()
        self._holder: Callable[[], object] = lambda: None

    def reserve(self, nbytes: int) -> None:
        if nbytes > len(self.arena):
            self.programs.clear()
            self.arena = empty((0,), BYTE)
            _native.empty_cache()  # of the blocks that recording used
            self.arena = empty((nbytes,), BYTE)

    def hold_for(self, holder: object) -> None:
        """A forward pass's values must stay for as long as its backward may come."""
        self._holder = weakref.ref(holder)

    @property
    def is_held(self) -> bool:
        return self._holder() is not None

    def lend(self, loans: Collection["Loan"]) -> None:
        self._loans = loans
        for loan in loans:
            loan.storage.version += 1
            loan.storage.pending = loan.fetch

    def call_in_loans(self) -> None:
        """Before anything overwrites the arena."""
        for loan in self._loans:
            # Every view refers to the array, or else it was lent to NumPy, which fetched it.
            if sys.getrefcount(loan.array) + loan.storage.aliases > loan.own_references:
                settle(loan.array)
                loan.renew()
        self._loans = ()


class Loan:
    """A gradient in the arena, which is copied out only if something reads it or holds on to it.

    Most are never looked at, and copying them all would cost as much memory as the parameters.
    """

    def __init__(self, source: Array) -> None:
        self._source = source
        self.fetch = partial(_copy_out, source)
        self.renew()

    def renew(self) -> None:
        self.array = _native.empty_like(self._source, self._source.dtype)
        self.storage = storage_of(self.array)
        self.own_references: int = sys.getrefcount(self.array) + self.storage.aliases


def _copy_out(source: Array, view: Array) -> None:
    _native.copy(root_of(view), settle(source))
