"""The device as plans see it: its functions, its constants, and the tiles that suit it."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from zgrad.backends import _native
from zgrad.backends.nnpa import abi, conversion
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.tiling import Role, device_bytes, round_up
from zgrad.backends.storage import Shape

_LETTERS = {"uint32_t": "u", "float": "f", "_Bool": "b", "int8_t": "c"}  # else a pointer
_LEAST_BAND, _MOST_BANDS = 256, 4  # each call has a fixed cost, and reads the whole weight


class Device:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.has = library.functions.__contains__
        self.converts_itself = conversion.agrees_with(library)
        routines = map(self._address, ("zdnn_transform_ztensor", "zdnn_transform_origtensor"))
        self.converter = (0, 0) if self.converts_itself else (next(routines), next(routines))
        self.constant = functools.lru_cache(maxsize=128)(_constant)
        self.function = functools.cache(self._function)
        self.remembered: dict[Hashable, Any] = {}  # by accelerators, for those of the same settings
        self._has_bands = False

    def in_bands(self) -> Device:
        """One that cuts tall matrices into bands, so that the next is converted while one runs.

        That does not suit backward, whose products sum over those rows.
        """
        banded = copy.copy(self)
        banded._has_bands = True
        return banded

    def require(self, functions: Sequence[str]) -> None:
        library = self.library
        for name in functions:
            if not self.has(name):
                raise Declined(
                    f"{library.generation} with libzdnn {library.version_text} has no {name}"
                )

    def require_room(self, shape: Shape) -> None:
        """For a tensor that its plan cannot cut into tiles."""
        if not self.library.holds(shape, device_bytes(*shape)):
            raise Declined("an operand is beyond the device's limits")

    def tile_for(self, shape: Shape) -> Shape:
        """Of a (stack, rows, columns)."""
        limits = self.library.limits
        most = limits.stack, min(limits.rows, self._band(*shape[:2])), limits.columns
        return _shrunk(list(map(min, shape, most)), limits.bytes, device_bytes)

    def product_tile_for(self, stack: int, m: int, k: int, n: int) -> Shape:
        """A transposed operand may lay a side either way."""

        def largest_operand(stack: int, *sides: int) -> int:
            return max(device_bytes(stack, *pair) for pair in itertools.permutations(sides, 2))

        limits = self.library.limits
        side = min(limits.rows, limits.columns) // abi.STICK_CELLS * abi.STICK_CELLS
        most = limits.stack, min(side, self._band(stack, m)), side, side
        return _shrunk(list(map(min, (stack, m, k, n), most)), limits.bytes, largest_operand)

    def images_per_tile(self, *shapes: Shape) -> int:
        """For batches of these shapes, which are cut only between images. Zero if none fits."""
        library, sizes = self.library, [device_bytes(*shape[1:]) for shape in shapes]
        if not all(map(library.holds, ((1, *shape[1:]) for shape in shapes), sizes)):
            return 0
        return min(shapes[0][0], library.limits.stack, library.limits.bytes // max(sizes))

    def _band(self, stack: int, rows: int) -> int:
        count = min(rows // _LEAST_BAND, _MOST_BANDS) if self._has_bands and stack == 1 else 1
        return round_up(-(-rows // count), abi.STICK_CELLS) if count > 1 else rows

    def _address(self, symbol: str) -> int:
        return int(self.library.ffi.cast("uintptr_t", getattr(self.library.c, symbol)))

    def _function(self, name: str) -> _native.DeviceFunction:
        symbol = abi.FUNCTIONS[name].symbol
        parameters = self.library.ffi.typeof(getattr(self.library.c, symbol)).args
        signature = "".join(_LETTERS.get(parameter.cname, "p") for parameter in parameters)
        return _native.DeviceFunction(symbol, self._address(symbol), signature)


def _constant(value: float, shape: Shape, role: Role) -> _native.DeviceTensor:
    return conversion.stick(np.full(shape, value, np.float32), role)


def _shrunk(sizes: Sequence[int], most_bytes: int, bytes_of: Callable[..., int]) -> Shape:
    """Halve the stack, and after it the longest side, until everything fits."""
    stack, *sides = sizes
    while bytes_of(stack, *sides) > most_bytes:
        if stack > 1:
            stack = -(-stack // 2)
        else:
            longest = sides.index(max(sides))
            sides[longest] = round_up(sides[longest] // 2, abi.STICK_CELLS)
    return stack, *sides
