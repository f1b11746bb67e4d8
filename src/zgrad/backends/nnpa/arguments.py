"""What a plan knows of an array."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from zgrad.backends.storage import Shape


@dataclass(frozen=True)
class Argument:
    """A view of one of a call's arrays, without values. Strides and the offset count bytes."""

    place: int  # among the kernel's arguments, which its results follow
    dtype: np.dtype[Any]
    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def T(self) -> Argument:
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def is_dense(self) -> bool:
        """Whether it has each element of some stretch of memory once."""
        reach = self.dtype.itemsize
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size != 1 and stride != reach:
                return False
            reach *= size
        return True

    @property
    def is_row_major(self) -> bool:
        wanted = row_major(self.place, self.dtype, self.shape).strides
        return all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )

    def __len__(self) -> int:
        return self.shape[0]

    def transpose(self, *order: int) -> Argument:
        shape, strides = (tuple(old[dim] for dim in order) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def swapaxes(self, first: int, second: int) -> Argument:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        return self.transpose(*order)

    def unsqueeze(self, dim: int) -> Argument:
        shape, strides = ((*old[:dim], 1, *old[dim:]) for old in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def column(self, index: int) -> Argument:
        """`self[..., index : index + 1]`"""
        offset = self.offset + index * self.strides[-1]
        return replace(self, shape=(*self.shape[:-1], 1), offset=offset)

    def channels_last(self) -> Argument:
        return self.transpose(0, *range(2, self.ndim), 1)

    def broadcast_to(self, shape: Shape) -> Argument:
        new_dims = len(shape) - self.ndim
        sizes = zip(self.shape, shape[new_dims:], self.strides, strict=True)
        strides = (0,) * new_dims + tuple(step if old == new else 0 for old, new, step in sizes)
        return replace(self, shape=shape, strides=strides)


def row_major(place: int, dtype: np.dtype[Any], shape: Shape) -> Argument:
    strides = (dtype.itemsize * prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return Argument(place, dtype, shape, tuple(strides))
