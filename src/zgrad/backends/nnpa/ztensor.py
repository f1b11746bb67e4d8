"""One tensor in the device's layout."""

from enum import Enum, auto
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.abi import HostType, Layout
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.backends.storage import Array, Shape, empty


class Role(Enum):
    """What a tensor holds, which with its rank decides its layout."""

    FEATURES = auto()  # (stack, rows, columns), or images (batch, height, width, channels)
    BIAS = auto()  # (stack, 1, columns)
    FILTERS = auto()  # (height, width, inputs, outputs)


HOST_TYPES = {
    dtypes.float32._numpy: HostType.FLOAT32,
    dtypes.float16._numpy: HostType.FLOAT16,
    dtypes.bfloat16._numpy: HostType.BFLOAT16,
}


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def device_bytes(*shape: int) -> int:
    *stack, rows, columns = shape
    return 2 * prod(stack) * round_up(rows, abi.PAGE_STICKS) * round_up(columns, abi.STICK_CELLS)


def arranged(host: Array, shape: Shape, role: Role = Role.FEATURES) -> Array:
    """A dense array as a view of the device's `shape`. The host keeps channels before the axes."""
    if len(shape) == 3:
        return host.reshape(shape)
    order = (2, 3, 1, 0) if role is Role.FILTERS else (0, 2, 3, 1)
    return host.reshape([shape[order.index(dim)] for dim in range(4)]).transpose(order)


def _described(shape: Shape, role: Role) -> tuple[Layout, Shape]:
    """The layout, and dim4 to dim1, of the host's data."""
    if len(shape) == 4:
        return Layout.FILTERS if role is Role.FILTERS else Layout.IMAGES, shape
    stack, _, columns = shape
    if role is Role.BIAS:
        return Layout.ROW if stack == 1 else Layout.STACKED_ROWS, (1, 1, stack, columns)
    return Layout.MATRIX if stack == 1 else Layout.STACKED_MATRICES, (1, *shape)


def page_aligned(library: Library, size: int) -> tuple[Array, Any]:
    """Bytes from zgrad's allocator, which cannot leak, and a pointer that does not own them."""
    memory = empty((size + abi.PAGE_BYTES,), dtypes.uint8._numpy)
    start = library.ffi.from_buffer(memory)
    skip = -int(library.ffi.cast("uintptr_t", start)) % abi.PAGE_BYTES
    return memory[skip : skip + size], start + skip


def magnitudes(sizes: Any) -> Array:
    """The float32 values of DLFLOAT16 codes that have no sign."""
    codes = np.asarray(sizes, np.uint32)
    return np.where(codes, (codes + 0xC000) << 14, 0).astype(np.uint32).view(np.float32)


def _has_tiny_elements(values: Array) -> bool:
    """Whether any is between zero and DLFLOAT16's smallest, which no float16 is."""
    if values.dtype == np.float16:
        return False
    bits = values.view(f"u{values.itemsize}")
    least = int(np.float32(abi.SMALLEST).view(np.uint32)) / 2 ** (32 - 8 * values.itemsize)
    # Doubling drops the sign, and zero wraps around.
    return bool(int((bits + bits - 1).min()) + 1 < 2 * least)


class ZTensor:
    """Filled once, by a conversion or as an op's result, and never changed after that."""

    is_lossy = False  # whether the conversion turned any element into zero

    def __init__(self, library: Library, shape: Shape, role: Role = Role.FEATURES) -> None:
        if not library.holds(shape, device_bytes(*shape)):
            raise BadStatus(f"shape {list(shape)} is beyond the device's {library.limits}")
        self.shape, self.role = shape, role
        self._peaks: dict[int, Array] = {}
        layout, dims = _described(shape, role)

        # The ztensor only points at these two descriptors and at the memory.
        self._library = library
        self._descriptors = pair = library.ffi.new(
            "zdnn_tensor_desc[2]", [(layout, 0, HostType.FLOAT32, *dims)]
        )
        library.call("zdnn_generate_transformed_desc", pair, pair + 1)
        self.handle = handle = library.ffi.new("zdnn_ztensor *")
        library.c.zdnn_init_ztensor(pair, pair + 1, handle)
        handle.buffer_size = library.c.zdnn_getsize_ztensor(pair + 1)
        self._memory, handle.buffer = page_aligned(library, handle.buffer_size)

    def stick(self, values: Array) -> "ZTensor":
        """Fill it from a dense array."""
        self._descriptors[0].type = HOST_TYPES[values.dtype]
        self._library.call("zdnn_transform_ztensor", self.handle, self._pointer_to(values))
        self._descriptors[0].type = HostType.FLOAT32
        self.is_lossy = _has_tiny_elements(values)
        return self

    def unstick(self, out: Array) -> None:
        """Write its values to a dense float32 array."""
        self._library.call("zdnn_transform_origtensor", self.handle, self._pointer_to(out))

    def _cells(self) -> Array:
        """Its elements' bits, read without the library's help. Filters have another layout."""
        stack, *height, rows, columns = self.shape
        padded = round_up(rows, abi.PAGE_STICKS)
        sticks = self._memory.view(">u2").reshape(stack, -1, *height, padded, abi.STICK_CELLS)
        whole_rows = np.moveaxis(sticks, 1, -2).reshape(stack, *height, padded, -1)
        return whole_rows[..., :rows, :columns]

    def sizes(self) -> Array:
        """Codes in the order of the elements' `magnitudes`, with 0 for zero."""
        return self._cells() & np.uint16(0x7FFF)

    def decode(self) -> Array:
        signs = np.where(self._cells() >> 15, np.float32(-1), np.float32(1))
        return signs * magnitudes(self.sizes())

    @cached_property
    def smallest(self) -> float:
        """The least magnitude apart from zero, or a huge one if there is none."""
        below = (self.sizes() - np.uint16(1)).min()  # zero wraps around
        return float(magnitudes(min(int(below) + 1, 0x7FFF)))

    def peaks(self, axis: int) -> Array:
        """The largest magnitudes along an axis."""
        if axis not in self._peaks:
            self._peaks[axis] = magnitudes(self.sizes().max(axis))
        return self._peaks[axis]

    def _pointer_to(self, array: Array) -> Any:
        # The library takes no length or strides, so it cannot check these itself.
        is_dense = array.shape == self.shape and array.flags.c_contiguous
        if not is_dense or HOST_TYPES[array.dtype] != self._descriptors[0].type:
            raise BadStatus(f"host data {list(array.shape)} does not match {list(self.shape)}")
        return self._library.ffi.cast("void *", self._library.ffi.from_buffer(array.view(np.uint8)))
