"""Writing a plan: the conversions, calls and checks that csrc/nnpa/run.cpp carries out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import _native, dtypes
from zgrad.backends.nnpa.arguments import Argument, row_major
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import BadStatus, Declined
from zgrad.backends.nnpa.tiling import (
    FLOATS,
    Place,
    Role,
    device_bytes,
    in_four_dims,
    layout_of,
    places,
    tiling_of,
)
from zgrad.backends.storage import Shape

MOST_ARGUMENTS = 16  # of a kernel. Its results take the places from here on.


class ZTensor(NamedTuple):
    """Stands for a tensor on the device, which is filled once and never changed."""

    plan: Plan
    slot: int
    shape: Shape
    role: Role = Role.FEATURES


class WorkArea(NamedTuple):
    """Stands for page-aligned memory that a call may use as it likes."""

    nbytes: int


class Work(NamedTuple):
    """Some of a plan, as the cost model counts it."""

    functions: Sequence[str]
    shape: Shape  # of their result
    depth: int = 0  # of a matrix product
    taps: int = 1  # of a window, each of which costs what the functions do
    is_extra: bool = False  # whether only the device would do it, and keep its result


Tiles = dict[Place, ZTensor]
Outcome = Argument | tuple[Argument | None, ...] | None


def check_float(array: Argument) -> None:
    if array.dtype not in FLOATS:
        raise Declined(f"{dtypes.BY_NUMPY[array.dtype]} never offloads")


class Plan:
    def __init__(self, device: Device) -> None:
        self.device, self.native = device, _native.Plan()
        self.operand_shapes: list[Shape] = []
        self.results: list[Argument] = []
        self.work: list[Work] = []
        self.outcome: Outcome = None

    def operand(
        self,
        array: Argument,
        shape: Shape,
        tile: Shape,
        role: Role = Role.FEATURES,
        *,
        scaled: bool = False,
        corner: tuple[int, int] | None = None,
        scales: Argument | None = None,
    ) -> Tiles:
        """The array as `tiling_of` arranges it. With `scales`, it holds codes.

        A gradient should be `scaled`, which every result then undoes.
        """
        if scales is None:
            check_float(array)
        self._check_fits(tuple(map(min, shape, tile)))
        converter = self.device.converter
        tiling = tiling_of(
            array, shape, tile, role, scaled=scaled, corner=corner, converter=converter
        )
        scales_place = -1 if scales is None else scales.place
        first = self.native.operand(array.place, array.offset, scales_place, tiling)
        self.operand_shapes.append(shape)
        return {
            place: ZTensor(self, first + number, sizes, role)
            for number, (place, sizes) in enumerate(places(shape, tile))
        }

    def whole(
        self, array: Argument, shape: Shape, role: Role = Role.FEATURES, *, scaled: bool = False
    ) -> ZTensor:
        """An operand that cannot be cut into tiles."""
        self.device.require_room(shape)
        (tile,) = self.operand(array, shape, shape, role, scaled=scaled).values()
        return tile

    def constant(self, value: float, shape: Shape, role: Role = Role.BIAS) -> ZTensor:
        slot = self.native.constant(self.device.constant(value, shape, role))
        return ZTensor(self, slot, shape, role)

    def on_host(self, array: Argument) -> int:
        """The place of a whole array that a routine uses where it lies."""
        last = sum((n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True))
        self.native.reach(array.place, last + array.dtype.itemsize)
        return array.place

    def temporary(self, shape: Shape) -> ZTensor:
        self._check_fits(shape)
        slot = self.native.temporary(in_four_dims(shape), layout_of(shape, Role.FEATURES))
        return ZTensor(self, slot, shape)

    def call(self, name: str, args: Sequence[Any], outputs: Sequence[ZTensor]) -> None:
        """`args` are ZTensors, WorkAreas, numbers and Nones. The outputs follow them."""
        if not self.device.has(name):
            raise BadStatus(f"{name} is not available")
        words = [
            x.slot if isinstance(x, ZTensor) else -x.nbytes if isinstance(x, WorkArea) else x
            for x in (*args, *outputs)
        ]
        self.native.call(self.device.function(name), words, [x.slot for x in outputs])

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Argument:
        """A row-major array that each run makes anew."""
        self.results.append(row_major(MOST_ARGUMENTS + len(self.results), dtype, shape))
        return self.results[-1]

    def store(
        self, target: Argument, tiles: Tiles, shape: Shape, tile: Shape, adds: bool = False
    ) -> None:
        """Once every check has passed, give `target` these values, or add them to its own."""
        check_float(target)
        if {place: x.shape for place, x in tiles.items()} != dict(places(shape, tile)):
            raise BadStatus(f"a result's tiles do not make up the shape {list(shape)}")
        tiling = tiling_of(target, shape, tile, converter=self.device.converter)
        slots = [tiles[place].slot for place in sorted(tiles)]
        self.native.result(target.place, target.offset, tiling, slots, adds)
        self.native.overlaps |= len(tiles) > 1

    def estimate(
        self,
        functions: Sequence[str],
        shape: Shape,
        depth: int = 0,
        taps: int = 1,
        *,
        is_extra: bool = False,
    ) -> None:
        self.work.append(Work(functions, shape, depth, taps, is_extra))

    def returning(self, outcome: Outcome) -> Plan:
        """What the kernel returns: views of the arrays from `empty`."""
        self.outcome = outcome
        return self

    def _check_fits(self, shape: Shape) -> None:
        library = self.device.library
        if not library.holds(shape, device_bytes(*shape)):
            raise BadStatus(f"shape {list(shape)} is beyond the device's {library.limits}")
