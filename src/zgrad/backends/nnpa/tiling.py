"""How the device sees an array: in its own dimensions, and cut into tiles."""

import itertools
from collections.abc import Iterator
from enum import Enum, auto
from math import prod

from zgrad.backends import _native, dtypes
from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.abi import Layout
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.storage import Shape

Place = tuple[int, ...]  # a tile's number along each dimension
Axis = list[tuple[int, int]]  # the host's dimensions within one of the device's: sizes and strides

# The numbers of `Element`, in csrc/nnpa/sticks/api.h. A uint8 holds two codes.
FLOATS = {dtypes.float32._numpy: 0, dtypes.bfloat16._numpy: 1, dtypes.float16._numpy: 2}
CODES = {dtypes.int8._numpy: 3, dtypes.uint8._numpy: 4}
_MOST_ROW_DIMS = 8


class Role(Enum):
    """What a tensor holds, which with its rank decides its layout."""

    FEATURES = auto()  # (stack, rows, columns), or images (batch, height, width, channels)
    BIAS = auto()  # (stack, 1, columns)
    FILTERS = auto()  # (height, width, inputs, outputs)


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def device_bytes(*shape: int) -> int:
    *stack, rows, columns = shape
    return 2 * prod(stack) * round_up(rows, abi.PAGE_STICKS) * round_up(columns, abi.STICK_CELLS)


def in_four_dims(shape: Shape, height: int = 1) -> Shape:
    return shape if len(shape) == 4 else (shape[0], height, *shape[1:])


def layout_of(shape: Shape, role: Role) -> Layout:
    if len(shape) == 4:
        return Layout.FILTERS if role is Role.FILTERS else Layout.IMAGES
    if role is Role.BIAS:
        return Layout.ROW if shape[0] == 1 else Layout.STACKED_ROWS
    return Layout.MATRIX if shape[0] == 1 else Layout.STACKED_MATRICES


def places(shape: Shape, tile: Shape) -> Iterator[tuple[Place, Shape]]:
    """Each tile's place, and its shape."""
    for place in itertools.product(*(range(-(-n // t)) for n, t in zip(shape, tile, strict=True))):
        yield place, tuple(min(t, n - p * t) for p, n, t in zip(place, shape, tile, strict=True))


def _merged(dims: Axis) -> Axis:
    merged: Axis = []
    for size, stride in dims:
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return merged


def _axes(array: Argument, shape: Shape) -> list[Axis]:
    """Arrays that have the same elements in the same order have the same axes."""
    steps = (stride // array.dtype.itemsize for stride in array.strides)
    dims = (dim for dim in zip(array.shape, steps, strict=True) if dim[0] > 1)
    axes = []
    for size in shape:
        own: Axis = []
        while prod(length for length, _ in own) < size:
            own.append(next(dims))
        assert prod(length for length, _ in own) == size
        axes.append(_merged(own))
    return axes


def tiling_of(
    array: Argument,
    shape: Shape,
    tile: Shape,
    role: Role = Role.FEATURES,
    *,
    scaled: bool = False,
    corner: tuple[int, int] | None = None,
    converter: tuple[int, int] = (0, 0),
) -> _native.Tiling:
    """`shape` joins whole dimensions of the array, or with a `corner`, frames images in zeros.

    The corner is then the height and width at which the images start.
    """
    dims = in_four_dims(array.shape if corner else shape)
    stack, height, rows, columns = _axes(array, dims)
    leading = _merged([*stack, *height, *rows]) or [(1, 0)]
    if len(leading) > _MOST_ROW_DIMS:
        raise Declined("an operand has too many strides")
    tile = tuple(map(min, tile, shape))

    def rows_key(rows: Axis, columns: Axis, width: int) -> str:
        is_plain = len(shape) == 3 and role is Role.FEATURES
        return repr((array.dtype.num, scaled, _merged([*stack, *rows]), columns, width)) * is_plain

    shift = 0, *(corner or (0, 0)), 0
    tiles = []
    for place, sizes in places(shape, tile):
        start = in_four_dims(tuple(p * t for p, t in zip(place, tile, strict=True)), height=0)
        origin = [first - before for first, before in zip(start, shift, strict=True)]
        tiles.append((origin, in_four_dims(sizes), layout_of(sizes, role)))
    # Codes must be read along their blocks, even if a matrix has a single column.
    ((_, column_stride),) = columns or [(1, array.strides[-1] if array.dtype in CODES else 1)]
    return _native.Tiling(
        repr((array.dtype.num, scaled, leading, columns, dims, shape, tile, role.value, corner)),
        (rows_key(rows, columns, tile[-1]), rows_key(columns, rows, tile[-2])),
        (FLOATS | CODES)[array.dtype],
        dims,
        [size for size, _ in leading],
        [*(stride for _, stride in leading), column_stride],
        tiles,
        scaled,
        array.size * array.dtype.itemsize * array.is_dense,
        converter,
    )
