"""Arrays on the device, cut into tiles where they exceed its limits."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

from zgrad.backends.nnpa import abi
from zgrad.backends.nnpa.library import Library, Limits
from zgrad.backends.nnpa.ztensor import ZTensor, device_bytes, round_up
from zgrad.backends.storage import Shape

Place = tuple[int, ...]  # a tile's number along each dimension
Tiles = dict[Place, ZTensor]


def places(shape: Shape, tile: Shape) -> Iterator[tuple[Place, tuple[slice, ...]]]:
    """Each tile's place, and the part of the array that it holds."""
    for place in itertools.product(*(range(-(-n // t)) for n, t in zip(shape, tile, strict=True))):
        yield place, tuple(slice(p * t, (p + 1) * t) for p, t in zip(place, tile, strict=True))


def _shrunk(sizes: Sequence[int], most_bytes: int, bytes_of: Callable[..., int]) -> list[int]:
    """Halve the stack, and after it the longest side, until everything fits."""
    stack, *sides = sizes
    while bytes_of(stack, *sides) > most_bytes:
        if stack > 1:
            stack = -(-stack // 2)
        else:
            longest = sides.index(max(sides))
            sides[longest] = round_up(sides[longest] // 2, abi.STICK_CELLS)
    return [stack, *sides]


@functools.lru_cache(maxsize=256)
def tile_for(shape: Shape, limits: Limits) -> Shape:
    stack, rows, columns = _shrunk(list(map(min, shape, limits)), limits.bytes, device_bytes)
    return stack, rows, columns


@functools.lru_cache(maxsize=256)
def product_tile_for(sizes: tuple[int, int, int, int], limits: Limits) -> list[int]:
    """The (stack, m, k, n) of a product's tiles. A transposed operand may lay a side either way."""

    def largest_operand(stack: int, m: int, k: int, n: int) -> int:
        return max(device_bytes(stack, *sides) for sides in itertools.permutations((m, k, n), 2))

    side = min(limits.rows, limits.columns)
    most = limits.stack, side, side, side
    return _shrunk(list(map(min, sizes, most)), limits.bytes, largest_operand)


def images_per_tile(library: Library, *shapes: Shape) -> int:
    """For batches of these shapes, which are cut only between images. Zero if none fits."""
    sizes = [device_bytes(*shape[1:]) for shape in shapes]
    if not all(map(library.holds, ((1, *shape[1:]) for shape in shapes), sizes)):
        return 0
    return min(shapes[0][0], library.limits.stack, library.limits.bytes // max(sizes))
