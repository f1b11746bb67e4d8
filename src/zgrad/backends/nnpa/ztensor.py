"""One tensor in the device's layout."""

from enum import Enum, auto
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


class ZTensor:
    """Filled once, by a conversion or as an op's result, and never changed after that."""

    __slots__ = ("_descriptors", "_library", "_memory", "handle", "role", "shape")

    def __init__(self, library: Library, shape: Shape, role: Role = Role.FEATURES) -> None:
        if not library.holds(shape, device_bytes(*shape)):
            raise BadStatus(f"shape {list(shape)} is beyond the device's {library.limits}")
        self.shape, self.role = shape, role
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
        return self

    def unstick(self, out: Array) -> None:
        """Write its values to a dense float32 array."""
        self._library.call("zdnn_transform_origtensor", self.handle, self._pointer_to(out))

    def decode(self) -> Array:
        """Its values, read without the library's help."""
        stack, *height, rows, columns = self.shape
        padded = round_up(rows, abi.PAGE_STICKS)
        sticks = self._memory.view(">u2").reshape(stack, -1, *height, padded, abi.STICK_CELLS)
        whole_rows = np.moveaxis(sticks, 1, -2).reshape(stack, *height, padded, -1)
        cells = whole_rows[..., :rows, :columns].astype(np.uint32)
        size, sign = cells & 0x7FFF, cells >> 15 << 31
        bits: Array = np.where(size, (size + 0xC000) << 14, 0).astype(np.uint32) | sign
        return bits.view(np.float32)

    def _pointer_to(self, array: Array) -> Any:
        # The library takes no length or strides, so it cannot check these itself.
        host_type = self._descriptors[0].type
        if (
            array.shape != self.shape
            or not array.flags.c_contiguous
            or HOST_TYPES[array.dtype] != host_type
        ):
            raise BadStatus(f"host data {list(array.shape)} does not match {list(self.shape)}")
        return self._library.ffi.cast("void *", self._library.ffi.from_buffer(array.view(np.uint8)))
