"""Keeping arrays on the device.

A Storage remembers the device copies of its views until it is next written to. A device result
gets a host array at once, but that is filled only when something on the host reads it.
"""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from math import prod
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.context import Phase, context, in_phase, report
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.problems import BadStatus, LibraryWarning, OutOfRange
from zgrad.backends.nnpa.tiling import Tiles, places
from zgrad.backends.nnpa.ztensor import Role, ZTensor, arranged
from zgrad.backends.simd.backend import copy
from zgrad.backends.storage import (
    Array,
    Shape,
    broadcast_view,
    byte_offset,
    bytes_of,
    copies_of,
    empty,
    empty_like,
    settle,
    storage_of,
)


@dataclass
class OffloadCounts:
    """Counts what has happened since an `offload` block began.

    Attributes:
        ops: The ops that ran on the accelerator.
        uploads: The tensors that were converted to the accelerator's format.
        downloads: The results that were converted back.
        reruns: The ops that left the accelerator's range, and ran again on the CPU.
        failures: The calls that libzdnn refused.

    Example:
        >>> a, b = zgrad.ones(2, 4), zgrad.ones(4, 2)
        >>> with zgrad.backends.nnpa.offload("sim-z16") as counts:
        ...     total = (a @ b).sum()
        >>> counts
        OffloadCounts(ops=1, uploads=2, downloads=1, reruns=0, failures=0)
    """

    ops: int = 0  # kernels that ran on the device
    uploads: int = 0  # arrays converted for the device
    downloads: int = 0  # results converted for the host
    reruns: int = 0  # kernels that met infinity, NaN or overflow, and ran again on the CPU
    failures: int = 0  # calls that the library refused


def as_float32(array: Array) -> Array:
    """On the host."""
    settle(array)
    if array.dtype == np.float32:
        return array
    copy(wide := empty_like(array, dtypes.float32._numpy), array)
    return wide


def _dense(array: Array) -> Array:
    if array.flags.c_contiguous:
        return array
    copy(result := empty(array.shape, array.dtype), array)
    return result


class Operand(NamedTuple):
    """An array as the device is to see it: broadcast to `full`, and then `arranged` as `shape`."""

    array: Array
    full: Shape
    shape: Shape
    tile: Shape
    role: Role = Role.FEATURES
    # Where, within the height and width, images lie among zeros.
    inset: tuple[range, range] | None = None

    def _key(self, library: Library) -> Hashable:
        array = self.array
        # Dense arrays that start at one place are the same elements, whatever their dimensions.
        is_plain = array.flags.c_contiguous and array.size == prod(self.shape) and not self.inset
        view = None if is_plain else (array.shape, array.strides, self.full, self.inset)
        return library, byte_offset(array), array.dtype, view, self.shape, self.tile, self.role

    def resident(self, library: Library) -> Tiles | None:
        return copies_of(self.array).forms.get(self._key(library))

    def note_request(self) -> int:
        """Count an op that wanted these values, and return how many have."""
        copies = copies_of(self.array)
        copies.requests += 1
        return copies.requests

    def _values(self) -> Array:
        values = broadcast_view(self.array, self.full)
        if not self.inset:
            return arranged(_dense(values), self.shape, self.role)
        framed, (rows, columns) = empty(self.shape, values.dtype), self.inset
        framed.view(np.uint8).fill(0)
        inside = framed[:, rows.start : rows.stop, columns.start : columns.stop]
        copy(inside, values.transpose(0, 2, 3, 1))
        return framed

    def upload(self, library: Library, counts: OffloadCounts) -> Tiles:
        settle(self.array)
        start = perf_counter()
        values = self._values()
        tiles = {}
        for place, part in places(self.shape, self.tile):
            dense: Any = _dense(values[part])
            tiles[place] = ZTensor(library, dense.shape, self.role).stick(dense)
        self.keep(library, tiles)
        counts.uploads += 1
        report("stick", "nnpa", "", perf_counter() - start, 0)
        return tiles

    def keep(self, library: Library, tiles: Tiles) -> None:
        copies_of(self.array).keep(self._key(library), tiles)


class Result(NamedTuple):
    """Values that the device has computed."""

    tiles: Tiles
    shape: Shape
    tile: Shape

    def as_array(self, full: Shape, dtype: Any, library: Library, counts: OffloadCounts) -> Array:
        array = empty(full, dtype)
        storage_of(array).pending = _Download(self, array.dtype, counts, context.phase)
        if dtype == dtypes.float16._numpy:
            settle(array)  # it may overflow float16, which the next op must see as infinity
        else:
            Operand(array, full, self.shape, self.tile).keep(library, self.tiles)
        return array


@dataclass
class _Download:
    """Fills a result's host memory, given any view of that."""

    result: Result
    dtype: np.dtype[Any]
    counts: OffloadCounts
    phase: Phase  # it finishes the op that made the result, whichever op now reads that

    def __call__(self, view: Array) -> None:
        start, (tiles, shape, tile) = perf_counter(), self.result
        flat = bytes_of(view).view(self.dtype)
        for place, part in places(shape, tile):
            self._fetch(tiles[place], arranged(flat, shape)[part])
        self.counts.downloads += 1
        with in_phase(self.phase):
            report("unstick", "nnpa", "", perf_counter() - start, 0)

    def _fetch(self, tile: ZTensor, target: Array) -> None:
        direct = target.flags.c_contiguous and target.dtype == np.float32
        values = target if direct else empty(target.shape, dtypes.float32._numpy)
        try:
            tile.unstick(values)
        except (BadStatus, OutOfRange) as error:
            # The op's inputs may be gone by now, so it cannot be run again.
            values[...] = tile.decode()
            self.counts.failures += 1
            warnings.warn(f"NNPA: {error!r}; zgrad read the result itself", LibraryWarning, 2)
        if not direct:
            copy(target, values)
