"""The tape's nodes. Each stands for one tensor's value at one time."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.storage import Array

next_serial = itertools.count().__next__


class Node:
    """A value that needs a gradient. As it stands, a leaf; tape.py's subclasses are ops."""

    __slots__ = ("dtype", "hooks", "keeper", "op", "origin", "parents", "serial", "shape")

    # Whether the gradients that `backward` makes are new tensors, which nothing else holds.
    gives_fresh_gradients = True
    # Whether `backward` takes a sparse gradient. Otherwise the engine makes it dense first.
    takes_sparse = False

    origin: object  # set only under anomaly detection

    def __init__(self, op: str, parents: Sequence[Node | None], array: Array) -> None:
        self.op = op
        self.parents = parents  # None for an input that needs no gradient
        self.shape = array.shape
        self.dtype = array.dtype
        self.serial = next_serial()  # larger than any ancestor's
        self.hooks: dict[int, Callable[..., Any]] | None = None
        self.keeper: weakref.ref[Any] | None = None  # the tensor whose `.grad` receives it

    def backward(self, _grad: Any, _wanted: Sequence[bool], /) -> Sequence[Any]:
        """A gradient, or None, for each parent. It may keep a broadcast shape or a wider dtype."""
        return ()

    def release(self) -> None:
        """Free what was saved for `backward`."""

    def name(self) -> str:
        words = self.op.split("_")
        return "".join(word[:1].upper() + word[1:] for word in words) + "Backward"

    def __repr__(self) -> str:
        return f"<{self.name()}>"
