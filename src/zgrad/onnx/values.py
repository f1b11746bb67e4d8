"""What a traced tensor holds in place of an array: a node, with its shape and dtype."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor, wrap
from zgrad.formats.onnx import ELEMENT_TYPES
from zgrad.onnx.nodes import Node, Unexportable
from zgrad.ops.tensor.sequences import arange

View = Callable[[Tensor], Tensor]


class Value:
    """It has no elements, so that no result can depend on those of the example inputs."""

    def __init__(self, node: Node, shape: Sequence[Any], dtype: DType) -> None:
        if dtype._name not in ELEMENT_TYPES:
            raise Unexportable(f"has no ONNX form for {dtype}")
        self.shape, self.ndim, self.size = tuple(shape), len(shape), math.prod(shape)
        self.dtype, self.itemsize, self._dtype = dtype._numpy, dtype.itemsize, dtype
        self._node: Node | None = node  # None after a write that may or may not have reached it
        # For a view: its base, the node that the base had last, and how to take the view again.
        self._base: Value | None = None
        self._seen: Node | None = None
        self._view: View | None = None  # None if it may be a copy, as a reshape may

    def read(self) -> Node:
        if self._base is not None and (now := self._base.read()) is not self._seen:
            self._node = self._view and value_of(self._view(self._base.snapshot())).read()
            self._seen = now
        if self._node is None:
            raise Unexportable(
                "reads a tensor after a write to another that may share its memory, as the result"
                " of `reshape` may; clone the one that is written to"
            )
        return self._node

    def snapshot(self) -> Tensor:
        return traced(self.read(), self.shape, self._dtype)

    def write(self, new: Tensor) -> None:
        """`new` has its shape and dtype."""
        self.read()
        if self._base is not None and self._view:
            self._base.write(written(self._base.snapshot(), self._view, new))
            self._seen = self._base.read()
        elif self._base is not None:
            root, self._base = self._base, None
            while root._base is not None:
                root = root._base
            root._node = None
        self._node = value_of(new).read()

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise Unexportable("has no ONNX form")

    __getitem__ = __array__


def traced(node: Node, shape: Sequence[Any], dtype: DType) -> Tensor:
    return wrap(cast(Any, Value(node, shape, dtype)))


def value_of(tensor: Tensor) -> Value:
    return cast(Value, tensor._array)


def is_traced(tensor: Tensor) -> bool:
    return type(tensor._meta) is Value  # type: ignore[comparison-overlap]


def view_of(base: Tensor, result: Tensor, view: View | None) -> Tensor:
    """`result`, tied to `base`, so that a write to either reaches the other."""
    value = value_of(tied := value_of(result).snapshot())
    value._base, value._seen, value._view = value_of(base), value_of(base).read(), view
    return tied


def written(base: Tensor, part: View, new: Tensor, reduce: str | None = None) -> Tensor:
    """`base`, with `new` in the elements that `part` picks."""
    places = part(arange(base.numel()).reshape(base.shape))
    source = new.expand(places.shape).flatten()
    flat: Tensor = base.flatten().scatter(0, places.flatten(), source, reduce=reduce)
    return flat.reshape(base.shape)
