"""An MPI communicator, and the bookkeeping that tells a slow rank from one that has left."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from zgrad.formats.extras import extra_library

FAREWELL_TAG = 0  # a user's tags come after it


@functools.cache
def mpi() -> Any:
    """mpi4py's MPI module. Importing it starts MPI."""
    return extra_library("mpi", "mpi4py.MPI")


class Channel:
    """Connects some ranks. Traffic on one channel never meets that on another.

    A rank that leaves tells each other one how many operations it began with it. If that one has
    begun more, it waits in vain.
    """

    def __init__(self, comm: Any, ranks: Sequence[int], timeout: float) -> None:
        self.comm, self.timeout = comm, timeout
        self.ranks = list(ranks)  # in the world, by their place in this channel
        self.rank: int = comm.Get_rank()
        self.size = len(ranks)
        self.collectives = 0
        self.messages: Counter[int] = Counter()  # to or from each peer
        self.is_open = True
        self._said, self._heard = np.zeros((2, self.size, 1), np.int64)
        self._hearing = {
            peer: comm.Irecv(self._heard[peer], peer, FAREWELL_TAG)
            for peer in range(self.size)
            if peer != self.rank
        }
        self._saying: list[Any] = []

    def __deepcopy__(self, _memo: dict[int, Any]) -> "Channel":
        return self  # a copy of a layer or an optimizer works with the same ranks

    def place_of(self, op: str, name: str, rank: object) -> int:
        """The place in this channel of a rank of the world."""
        if rank not in self.ranks:
            raise ValueError(f"{op}: {name} must be one of the ranks {self.ranks}, got {rank!r}")
        return self.ranks.index(rank)

    def deserters(self) -> list[int]:
        """The ranks that have left without taking part in all that this one began."""
        return [
            self.ranks[peer]
            for peer, farewell in self._hearing.items()
            if farewell.Test() and self._heard[peer, 0] < self._begun_with(peer)
        ]

    def silent_peers(self) -> list[int]:
        """All the other ranks, once each has left and has nothing more on its way here."""
        gone = [
            self.ranks[peer]
            for peer, farewell in self._hearing.items()
            if farewell.Test() and self._heard[peer, 0] <= self._begun_with(peer)
        ]
        return gone if len(gone) == len(self._hearing) else []

    def leave(self) -> None:
        if self.is_open:
            self.is_open = False
            for peer in self._hearing:
                self._said[peer] = self._begun_with(peer)
                self._saying.append(self.comm.Isend(self._said[peer], peer, FAREWELL_TAG))

    def all_have_left(self) -> bool:
        return not self.is_open and mpi().Request.Testall([*self._saying, *self._hearing.values()])

    def _begun_with(self, peer: int) -> int:
        return self.collectives + self.messages[peer]
