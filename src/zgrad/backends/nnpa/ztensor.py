"""One tensor in the device's layout."""

from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.abi import HostType, Layout
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.problems import BadStatus
from zgrad.backends.storage import Array, empty

Shape3 = tuple[int, int, int]  # a stack of matrices: (stack, rows, columns)

HOST_TYPES = {
    dtypes.float32._numpy: HostType.FLOAT32,
    dtypes.float16._numpy: HostType.FLOAT16,
    dtypes.bfloat16._numpy: HostType.BFLOAT16,
}


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def device_bytes(stack: int, rows: int, columns: int) -> int:
    return 2 * stack * round_up(rows, abi.PAGE_STICKS) * round_up(columns, abi.STICK_CELLS)


def page_aligned(library: Library, size: int) -> tuple[Array, Any]:
    """Bytes from zgrad's allocator, which cannot leak, and a pointer that does not own them."""
    memory = empty((size + abi.PAGE_BYTES,), dtypes.uint8._numpy)
    start = library.ffi.from_buffer(memory)
    skip = -int(library.ffi.cast("uintptr_t", start)) % abi.PAGE_BYTES
    return memory[skip : skip + size], start + skip


class ZTensor:
    """Filled once, by a conversion or as an op's result, and never changed after that."""

    __slots__ = ("_descriptors", "_library", "_memory", "handle", "shape")

    def __init__(self, library: Library, shape: Shape3, is_bias: bool = False) -> None:
        stack, rows, columns = self.shape = shape
        sizes = (*shape, device_bytes(*shape))
        if not all(0 < size <= limit for size, limit in zip(sizes, library.limits, strict=True)):
            raise BadStatus(f"shape {list(shape)} is beyond the device's {library.limits}")
        if is_bias:
            layout, dims = (Layout.ROW, (1, 1)) if stack == 1 else (Layout.STACKED_ROWS, (1, stack))
        else:
            layout, dims = Layout.MATRIX if stack == 1 else Layout.STACKED_MATRICES, (stack, rows)

        # The ztensor only points at these two descriptors and at the memory.
        self._library = library
        self._descriptors = pair = library.ffi.new(
            "zdnn_tensor_desc[2]", [(layout, 0, HostType.FLOAT32, 1, *dims, columns)]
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
        stack, rows, columns = self.shape
        padded = round_up(rows, abi.PAGE_STICKS)
        sticks = self._memory.view(">u2").reshape(stack, -1, padded, abi.STICK_CELLS)
        cells = (
            sticks.swapaxes(1, 2).reshape(stack, padded, -1)[:, :rows, :columns].astype(np.uint32)
        )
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
