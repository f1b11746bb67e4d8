"""zgrad's own conversion on single tensors, and the check that libzdnn's gives the same bits."""

from collections.abc import Callable
from functools import partial

import numpy as np

from zgrad.backends import _native
from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.library import Library
from zgrad.backends.nnpa.tiling import Role, in_four_dims, layout_of, tiling_of
from zgrad.backends.storage import Array, Shape

# Neither fills its last page or stick. A z17 converts the second on the accelerator.
_PROBE_SHAPES = (1, 3, 70), (2, 35, 130)


def _whole(array: Array, role: Role = Role.FEATURES) -> _native.Tiling:
    layout = Argument(0, array.dtype, array.shape, array.strides)
    return tiling_of(layout, array.shape, array.shape, role)


def blank(shape: Shape, role: Role = Role.FEATURES) -> _native.DeviceTensor:
    return _native.DeviceTensor(in_four_dims(shape), layout_of(shape, role))


def stick(
    values: Array, role: Role = Role.FEATURES, saturates: bool = False
) -> _native.DeviceTensor:
    """From floats of 3 or 4 dimensions, with any strides."""
    tensor = blank(values.shape, role)
    tensor.stick(_whole(values, role), values, saturates)
    return tensor


def unstick(tensor: _native.DeviceTensor, shape: Shape) -> Array:
    values = np.empty(shape, np.float32)
    tensor.unstick(_whole(values), values)
    return values


def both_ways(values: Array) -> dict[str, Callable[[], None]]:
    """For timing: "stick" and "unstick", which allocate nothing, and which round the values."""
    tensor, whole = stick(values), _whole(values)
    return {
        "stick": partial(tensor.stick, whole, values, False),
        "unstick": partial(tensor.unstick, whole, values),
    }


def _probe(shape: Shape) -> Array:
    """Values across the range and below it: at a code, just short of a tie, and at a tie."""
    count = int(np.prod(shape))
    codes, turns = np.linspace(0xBFFC, 0x13FFD, count).astype(np.uint32), np.arange(count)
    bits = codes << 14 | np.array([0, 0x1FFF, 0x2000], np.uint32)[turns % 3]
    values = bits.astype(np.uint32).view(np.float32) * np.where(turns % 2, -1, 1).astype(np.float32)
    values[1:7] = 0.0, -0.0, 1e-20, -1e-20, abi.SMALLEST, -abi.LARGEST
    return values.reshape(shape)


def _agrees_on(library: Library, values: Array, saturates: bool) -> bool:
    ffi, c = library.ffi, library.c
    ours, theirs = stick(values, saturates=saturates), blank(values.shape)
    handle, described = ffi.cast("Z", theirs.address()), ffi.new("zdnn_tensor_desc *")
    transform = c.zdnn_transform_ztensor_with_saturation if saturates else c.zdnn_transform_ztensor
    returned = np.empty_like(values)
    if (
        c.zdnn_generate_transformed_desc(handle.pre_transformed_desc, described) != abi.OK
        or ffi.buffer(described)[:] != ffi.buffer(handle.transformed_desc)[:]
        or c.zdnn_getsize_ztensor(described) != handle.buffer_size
        or transform(handle, ffi.cast("void *", ffi.from_buffer(values))) != abi.OK
        or c.zdnn_transform_origtensor(handle, ffi.from_buffer(returned)) != abi.OK
    ):
        return False
    # No two of the cells that can occur here stand for the same bits.
    decoded = (unstick(tensor, values.shape).tobytes() for tensor in (ours, theirs))
    return len({*decoded, returned.tobytes()}) == 1


def agrees_with(library: Library) -> bool:
    """Infinity is left out: libzdnn prints a complaint about it, and no op is ever given one."""
    probes = list(map(_probe, _PROBE_SHAPES))
    if not all(_agrees_on(library, values, False) for values in probes):
        return False
    return not hasattr(library.c, "zdnn_transform_ztensor_with_saturation") or all(
        _agrees_on(library, values * np.float32(2**20), True) for values in probes
    )
