"""A call's arguments: which are inputs to a replay, and what tells one recording from another."""

from functools import partial
from operator import is_not
from typing import Any

import numpy as np

from zgrad.backends import _native
from zgrad.backends.context import context
from zgrad.backends.dtypes import get_default_dtype
from zgrad.backends.storage import settle, storage_of
from zgrad.compiler.nesting import flattened, swapped
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.replay import layout_of
from zgrad.compiler.watching.identities import Known, replace_kept
from zgrad.compiler.watching.kinds import UNCHANGING
from zgrad.core.anomaly import anomaly_mode
from zgrad.core.grad_mode import grad_mode
from zgrad.core.node import Node
from zgrad.core.tape import pass_through, record
from zgrad.core.tensor import Tensor, move, node_of
from zgrad.ops.aliasing import rebase

_PLAIN = {Tensor, int, float}


class Call:
    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], copies_leaves: bool, known: Known
    ) -> None:
        self.nest, self._copies_leaves, self._known = (args, kwargs), copies_leaves, known
        self._items: list[Any] = []
        self._form = _flattened(args, kwargs, self._items)
        self._places: dict[int, int] = {}  # among the inputs, by their ids
        self.inputs: list[Tensor] = []
        self.key = (self._form, *map(self._what_decides, self._items), _modes())

    def surveyed(self, function: Any) -> "Call":
        """The same call, with no input that `function` could tell from a stand-in."""
        if self.inputs:
            self._known.survey(self._roots(function))
        return Call(*self.nest, self._copies_leaves, self._known)

    def _roots(self, function: Any) -> list[Any]:
        return [function, *(item for item in self._items if id(item) not in self._places)]

    def run_recorded(self, function: Any, recorder: StepRecorder) -> tuple[Any, list[Tensor]]:
        """What `function` returns, and the stand-ins that it got for the inputs.

        Those tell an input from all else that lies in the same memory.
        """
        stand_ins = list(map(_stand_in, self.inputs))
        nodes = list(map(node_of, stand_ins))
        for tensor in stand_ins:
            recorder.add_input(tensor._array, is_temporary=True)
        recorder.watcher.reach.visit("self", function)
        for item in self._items:
            if isinstance(item, Tensor) and item.is_sparse:
                recorder.give_up("takes a sparse tensor")
            elif id(item) not in self._places:
                recorder.watcher.reach.visit(f"<{type(item).__name__} argument>", item)
        args, kwargs = swapped(self.nest, dict(zip(self._places, stand_ins, strict=True)))
        try:
            returned = recorder.observe(partial(function, *args, **kwargs))
        finally:
            originals = dict(zip(map(id, stand_ins), self.inputs, strict=True))
            args, kwargs = swapped((args, kwargs), originals)
            self._pass_on(stand_ins, nodes, recorder)
        items: list[Any] = []
        if _flattened(args, kwargs, items) != self._form or any(map(is_not, items, self._items)):
            recorder.give_up("changes a list or a dict that it takes")
        if _modes() != self.key[-1]:
            recorder.give_up("leaves grad mode, autocast, offload or the default dtype changed")
        recorder.review()
        if recorder.refusal and originals:
            replace_kept(self._roots(function), originals)
        return returned, stand_ins

    def _pass_on(
        self, stand_ins: list[Tensor], nodes: list[Node | None], recorder: StepRecorder
    ) -> None:
        """What has been done to the stand-ins was meant for the inputs."""
        for tensor, stand_in, node in zip(self.inputs, stand_ins, nodes, strict=True):
            storage_of(tensor._array).version += stand_in._version
            if _lies_at(stand_in) != _lies_at(tensor):
                recorder.give_up("changes the shape or the `.data` of an argument")
                move(tensor, stand_in._array)
            if vars(stand_in):
                recorder.give_up("sets an attribute of an argument")
                vars(tensor).update(vars(stand_in))
            if node_of(stand_in) is not node:
                recorder.give_up("changes the history of an argument")
                rebase(tensor, stand_in)
                if stand_in.is_leaf and stand_in.requires_grad:
                    tensor.retain_grad()
                    tensor._grad = stand_in._grad
            elif node is not None and recorder.has_run_backward:
                recorder.give_up("runs backward, and has an argument with a history")
            elif node is not None and node.hooks:
                recorder.give_up("puts a hook on an argument")

    def _is_input(self, item: object) -> bool:
        """Whether a replay takes its values. Others count as themselves, for `.grad` or `is`."""
        known = self._known
        if type(item) is not Tensor or item.__dict__ or known.has_all or id(item) in known.tensors:
            return False
        return self._copies_leaves or (node := node_of(item)) is None or bool(node.parents)

    def _what_decides(self, item: Any) -> object:
        if self._is_input(item):
            if id(item) in self._places:
                return self._places[id(item)]
            self._places[id(item)] = len(self.inputs)
            self.inputs.append(item)
            return layout_of(item)
        if isinstance(item, float | complex | np.number):
            return type(item), np.array(item).tobytes()  # which tells 0 from -0, and finds NaN
        return (type(item), item) if isinstance(item, UNCHANGING) else _Identity(item)


def _flattened(args: tuple[Any, ...], kwargs: dict[str, Any], found: list[Any]) -> object:
    if kwargs or not _PLAIN.issuperset(map(type, args)):
        return flattened((args, kwargs), found)
    found += args  # the usual call, for which microseconds count
    return None


def _modes() -> tuple[Any, ...]:
    accelerator = context.accelerator
    return (
        grad_mode.enabled,
        anomaly_mode.enabled,
        context.autocast,
        context.phase,
        accelerator and accelerator.settings,
        get_default_dtype(),
        _native.selected_isa(),
    )


def _lies_at(tensor: Tensor) -> tuple[Any, ...]:
    array = tensor._array
    return array.shape, array.dtype, array.size and (array.ctypes.data, array.strides)


class _Identity:
    def __init__(self, item: object) -> None:
        self._item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._item is self._item


def _stand_in(tensor: Tensor) -> Tensor:
    array = settle(tensor._array)
    return record("compile", _native.alias(array, array.flags.writeable), pass_through, tensor)
