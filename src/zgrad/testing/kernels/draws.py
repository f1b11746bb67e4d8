"""Awkward arrays for kernels: ragged, empty, transposed and gapped."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from zgrad.backends.storage import Array, Shape, adopt

T = TypeVar("T")

_GUARD_ITEMS = 32


class Draws:
    """Makes every choice through `integer(low, high)`, inclusive: seeded, or by hypothesis."""

    def __init__(self, integer: Callable[[int, int], int]) -> None:
        self.integer = integer

    @classmethod
    def seeded(cls, name: str, seed: int) -> "Draws":
        # Python's generator, so that the shapes do not change with NumPy's version.
        return cls(random.Random(f"{name} {seed}").randint)

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def flag(self) -> bool:
        return bool(self.integer(0, 1))

    def size(self, most: int, least: int = 0) -> int:
        """Mostly anywhere in the range, often at its low end, and now and then zero if allowed."""
        if least == 0 and self.integer(0, 15) == 7:
            return 0
        least = max(least, 1)
        return self.integer(least, most if self.integer(0, 3) else min(most, least + 2))

    def shape(self, most_dims: int = 4, least_dims: int = 0, least: int = 0) -> Shape:
        dims = self.integer(least_dims, most_dims)
        long_dim = self.integer(0, max(dims - 1, 0))
        return tuple(self.size(70 if d == long_dim else 5, least) for d in range(dims))

    def broadcastable(self, shape: Shape) -> Shape:
        kept = shape[self.integer(0, len(shape)) * self.flag() :]
        return tuple(size if self.integer(0, 3) else 1 for size in kept)

    def floats(self, shape: Shape, low: float = -3, high: float = 3) -> Array:
        return self.laid_out(self._random().uniform(low, high, shape).astype(np.float32))

    def maybe_vector(self, size: int, low: float = -3) -> Array | None:
        return self.floats((size,), low) if self.flag() else None

    def integers(self, shape: Shape, low: int, high: int, dtype: Any = np.int64) -> Array:
        """From `low` up to but not including `high`."""
        return self.laid_out(self._random().integers(low, high, shape).astype(dtype))

    def laid_out(self, values: Array) -> Array:
        """The values, with their dimensions in any order, and gaps and margins of all-one bits.

        Those bits are NaN as floats, so a stray read spoils the result.
        """
        order, steps = list(range(values.ndim)), [1] * values.ndim
        if values.ndim and self.flag():
            order.append(order.pop(self.integer(0, values.ndim - 1)))
            steps[self.integer(0, values.ndim - 1)] = self.integer(1, 2)
        padded = [values.shape[dim] * step for dim, step in zip(order, steps, strict=True)]
        items = int(np.prod(padded))
        memory = np.full((items + 2 * _GUARD_ITEMS) * values.itemsize, 0xFF, np.uint8)
        inner = adopt(memory).view(values.dtype)[_GUARD_ITEMS : _GUARD_ITEMS + items]
        gaps: Any = (*(slice(None, None, step) for step in steps), ...)
        spaced = inner.reshape(padded)[gaps]
        array: Array = spaced.transpose(np.argsort(order).tolist())
        array[...] = values
        return array

    def _random(self) -> Any:
        return np.random.default_rng(self.integer(0, 2**16))
