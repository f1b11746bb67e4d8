"""Keeping gradients right when tensors share memory and one of them is written to.

A view remembers its base. Writing to the view gives the base a new node, which sends the written
region's gradient to the new values and the rest to the base's old history. Any view whose base has
moved on then redefines itself, when next used, as that region of the new base.
"""

from typing import Any, NamedTuple

from zgrad.backends import storage
from zgrad.backends.context import context
from zgrad.core.grad_mode import grad_mode
from zgrad.core.node import Node
from zgrad.core.tape import Grads, OpNode, UnaryNode, Wanted, record, recorded_parents
from zgrad.core.tensor import Tensor, describe, node_of, wrap


class View:
    __slots__ = ("base", "base_node", "tracked")

    def __init__(self, source: Tensor, tracked: bool) -> None:
        link = source._view
        self.base: Tensor = source if link is None else link.base
        self.base_node = self.base._node  # the history that the view's own node extends
        # An untracked view, such as one made under no_grad, has no path to its base on the tape.
        self.tracked: bool = tracked and (link is None or link.tracked)

    def node_of(self, view: Tensor) -> Node | None:
        base_node = self.base._node
        if base_node is not self.base_node and self.tracked:
            node = None
            if base_node is not None:
                region = _Region.of(view, self.base)
                node = UnaryNode("view", (base_node,), view._array, _spread, (region,))
            set_node(view, node)
            self.base_node = base_node  # last, or another thread would take the old node
        return view._node


def as_view(result: Tensor, source: Tensor) -> Tensor:
    """Note that `result` is a view of `source`."""
    result._view = View(source, grad_mode.enabled)
    return result


def untracked_alias(result: Tensor, source: Tensor) -> Tensor:
    result._view = View(source, False)
    return result


def check_writable(op: str, target: Tensor, *sources: object) -> None:
    """Call before changing `target` in place, with whatever the new values come from."""
    if not target._array.flags.writeable:
        raise RuntimeError(f"{op}: the tensor shares read-only memory; clone it first")
    if storage.repeats_elements(target._array):
        raise RuntimeError(
            f"{op}: elements of this {describe(target)} share memory, as after expand();"
            " clone it first"
        )
    for note in context.before_writing:
        note(target._array)
    if not grad_mode.enabled:
        return
    view = target._view
    base = target if view is None else view.base
    if base._node is not None and not base._node.parents:
        raise RuntimeError(
            f"{op}: a leaf that requires grad, or a view of one, cannot be changed in place;"
            " do it under no_grad()"
        )
    if view is not None and recorded_parents((base, target, *sources)):
        if not view.tracked:
            raise RuntimeError(
                f"{op}: this view was made under no_grad() or by a custom Function, so changing it"
                " in place would lose gradients; clone it first"
            )
        _Region.of(target, base)  # refuses now what `rebase` would refuse after the write


def rebase(target: Tensor, written: Tensor) -> Tensor:
    """Give `target` the history of `written`, whose values it now holds."""
    node, view = node_of(written), target._view
    if node is None:
        return target
    if view is None:
        set_node(target, node)
        return target
    base = view.base
    region = _Region.of(target, base)
    set_node(base, OpNode(node.op, (base._node, node), base._array, _separate, (region,)))
    return target


def set_node(tensor: Tensor, node: Node | None) -> None:
    old, tensor._node = tensor._node, node
    if old is not None and node is not None:  # retain_grad follows the tensor's latest value
        node.keeper, old.keeper = old.keeper, None


class _Region(NamedTuple):
    """Where a view lies within its base. Strides and the offset count bytes.

    One of the two may be complex and the other real. Memory pairs the parts of a gradient as users
    see it, so the rules below conjugate on the way in and out.
    """

    base_dtype: Any
    dtype: Any
    base_shape: storage.Shape
    base_strides: storage.Shape
    shape: storage.Shape
    strides: storage.Shape
    offset: int

    @classmethod
    def of(cls, view: Tensor, base: Tensor) -> "_Region":
        part, whole = view._array, base._array
        if storage.storage_of(part) is not storage.storage_of(whole) or storage.repeats_elements(
            whole
        ):
            raise RuntimeError(
                "view: cannot track a write to a tensor that repeats its elements, or whose .data"
                " was replaced after the view was made; clone it first"
            )
        offset = storage.byte_offset(part) - storage.byte_offset(whole)
        layouts = whole.shape, whole.strides, part.shape, part.strides
        return cls(whole.dtype, part.dtype, *layouts, offset)

    def blank_base(self) -> Tensor:
        """An uninitialised tensor laid out as the base is."""
        reach = sum(
            max(n - 1, 0) * s for n, s in zip(self.base_shape, self.base_strides, strict=True)
        )
        memory = storage.empty((reach // self.base_dtype.itemsize + 1,), self.base_dtype)
        return wrap(storage.restride(memory, self.base_shape, self.base_strides, 0))

    def within(self, base: Tensor) -> Tensor:
        array = storage.retyped(base._array, self.dtype, self.shape, self.strides, self.offset)
        return as_view(record("view", array, _spread, base, self), base)


def _spread(grad: Tensor, region: _Region) -> Tensor:
    # Along an expanded dimension, the view's elements are one element of the base.
    sizes = zip(region.shape, region.strides, strict=True)
    region = region._replace(shape=tuple(min(n, 1) if s == 0 else n for n, s in sizes))
    result = region.blank_base().zero_()
    region.within(result).copy_(grad.sum_to_size(region.shape).conj())
    return result.conj()


def _separate(grad: Tensor, _wanted: Wanted, region: _Region) -> Grads:
    outside = region.blank_base().copy_(grad.conj())
    inside = region.within(outside).clone()
    region.within(outside).zero_()
    return outside.conj(), inside.conj()
