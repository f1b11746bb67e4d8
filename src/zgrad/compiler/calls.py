"""A call's arguments: which are inputs to a replay, and what tells one recording from another."""

from collections.abc import Hashable
from typing import Any

from zgrad.autograd.anomaly import anomaly_mode
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.aliasing import rebase
from zgrad.autograd.tape import pass_through, record
from zgrad.autograd.tensor import Size, Tensor, device, node_of
from zgrad.backends import _native
from zgrad.backends.context import context
from zgrad.backends.dtypes import DType, get_default_dtype
from zgrad.backends.recording import recording
from zgrad.backends.storage import settle, storage_of
from zgrad.compiler.nesting import flattened, mapped
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.recording import layout_of
from zgrad.nn.parameter import Parameter

UNCHANGING = (type(None), bool, int, float, complex, str, bytes, DType, Size, device)


class Call:
    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], copies_leaves: bool) -> None:
        self._nest, self._copies_leaves = (args, kwargs), copies_leaves
        self._items: list[Any] = []
        form = flattened(self._nest, self._items)
        self.inputs: list[Tensor] = list(filter(self._is_input, self._items))
        accelerator = context.accelerator
        self.key = (
            form,
            *map(self._what_decides, self._items),
            grad_mode.enabled,
            anomaly_mode.enabled,
            context.autocast,
            context.phase,
            accelerator and accelerator.backward,
            get_default_dtype(),
            _native.selected_isa(),
        )

    def run_recorded(self, function: Any, recorder: StepRecorder) -> tuple[Any, list[Tensor]]:
        """What `function` returns, and the stand-ins that it got for the inputs.

        Those tell an input from all else that lies in the same memory.
        """
        stand_ins = list(map(_stand_in, self.inputs))
        nodes, remaining = list(map(node_of, stand_ins)), iter(stand_ins)
        for tensor in stand_ins:
            recorder.add_input(tensor._array, is_temporary=True)
        for item in self._items:
            _watch(item, recorder)
        args, kwargs = mapped(self._nest, lambda x: next(remaining) if self._is_input(x) else x)
        with recording(recorder):
            returned = function(*args, **kwargs)
        for tensor, stand_in, node in zip(self.inputs, stand_ins, nodes, strict=True):
            storage_of(tensor._array).version += stand_in._version
            if node_of(stand_in) is not node:
                recorder.give_up("changes the history of an argument")
                rebase(tensor, stand_in)
                if stand_in.is_leaf and stand_in.requires_grad:
                    tensor.retain_grad()
                    tensor._grad = stand_in._grad
            elif node is not None and recorder.has_run_backward:
                recorder.give_up("runs backward, and has an argument with a history")
        return returned, stand_ins

    def _is_input(self, item: object) -> bool:
        """Whether a replay takes its values. A tensor that may get a `.grad` counts as itself."""
        if not isinstance(item, Tensor) or item.is_sparse or isinstance(item, Parameter):
            return False
        return self._copies_leaves or (node := node_of(item)) is None or bool(node.parents)

    def _what_decides(self, item: Any) -> object:
        if self._is_input(item):
            return layout_of(item)
        if isinstance(item, float):
            return item.hex()  # which tells 0 from -0, and finds NaN again
        return (type(item), item) if isinstance(item, UNCHANGING) else _Identity(item)


class _Identity:
    def __init__(self, item: object) -> None:
        self._item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._item is self._item


def _stand_in(tensor: Tensor) -> Tensor:
    array = settle(tensor._array)
    return record("compile", _native.alias(array, array.flags.writeable), pass_through, tensor)


def _watch(item: object, recorder: StepRecorder) -> None:
    """Another object counts as itself, with the attributes that it has now."""
    if isinstance(item, Tensor) and item.is_sparse:
        recorder.give_up("takes a sparse tensor")
    elif isinstance(item, (Tensor, *UNCHANGING)):
        return
    elif hasattr(item, "__dict__") and not hasattr(item, "__array__"):
        recorder.watch(vars(item), *(x for x in vars(item).values() if isinstance(x, dict)))
    elif not isinstance(item, Hashable):
        recorder.give_up(f"takes a {type(item).__name__}, whose contents may change unnoticed")
