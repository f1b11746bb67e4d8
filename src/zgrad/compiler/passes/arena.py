"""Placing a step's buffers in one block of memory, so that those not in use together overlap."""

import bisect
import weakref

import numpy as np

from zgrad.backends.storage import Array

BYTE = np.dtype(np.uint8)
_ALIGNMENT = 64


class Planner:
    """Gives each request the smallest hole that holds it, until its array is dropped."""

    def __init__(self) -> None:
        self.offsets: list[int] = []  # of each request in turn
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # (start, end), in order

    def allocate(self, nbytes: int) -> Array:
        """A stand-in, whose pages nothing touches."""
        room = max(1, -(-nbytes // _ALIGNMENT)) * _ALIGNMENT
        start = self._take(room)
        self.offsets.append(start)
        block = np.empty(nbytes, BYTE)
        weakref.finalize(block, self._release, start, start + room)
        return block

    def _take(self, room: int) -> int:
        holes = self._holes
        fitting = [hole for hole in holes if hole[1] - hole[0] >= room]
        if not fitting:
            start = holes.pop()[0] if holes and holes[-1][1] == self.size else self.size
            self.size = start + room
            return start
        start, end = min(fitting, key=lambda hole: hole[1] - hole[0])
        place = holes.index((start, end))
        holes[place : place + 1] = [(start + room, end)] if start + room < end else []
        return start

    def _release(self, start: int, end: int) -> None:
        holes = self._holes
        first = last = bisect.bisect(holes, (start, end))
        if last < len(holes) and holes[last][0] == end:
            end, last = holes[last][1], last + 1
        if first and holes[first - 1][1] == start:
            start, first = holes[first - 1][0], first - 1
        holes[first:last] = [(start, end)]
