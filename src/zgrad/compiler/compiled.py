"""A compiled function: its recordings, and whether a call replays, records or does neither."""

import threading
import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from zgrad.autograd.anomaly import anomaly_mode
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.ops.aliasing import rebase
from zgrad.autograd.tape import pass_through, record
from zgrad.autograd.tensor import Tensor, node_of, wrap
from zgrad.backends import _native
from zgrad.backends.context import context
from zgrad.backends.dtypes import DType, get_default_dtype
from zgrad.backends.recording import recording
from zgrad.backends.storage import settle, storage_of
from zgrad.compiler.backward import Backward
from zgrad.compiler.nesting import flattened, mapped
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.recording import RESULT, Recording, copy_of, layout_of
from zgrad.compiler.workspace import Workspace
from zgrad.nn.parameter import Parameter

MOST_RECORDINGS = 16

_UNCHANGING = (type(None), bool, int, float, complex, str, bytes, DType)
_KEEPS_TENSORS = "keeps a tensor that it made, other than by returning it or in .grad"


class _Entry(NamedTuple):
    key: object
    recording: Recording | None  # None if such calls run eagerly
    backward: Backward | None = None


class _Call:
    """The arguments of one call."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], copies_leaves: bool) -> None:
        self.nest, self._copies_leaves = (args, kwargs), copies_leaves
        self.items: list[Any] = []
        form = flattened(self.nest, self.items)
        self.inputs = list(filter(self.is_input, self.items))
        accelerator = context.accelerator
        self.key = (
            form,
            *map(self._what_decides, self.items),
            grad_mode.enabled,
            anomaly_mode.enabled,
            context.autocast,
            context.phase,
            accelerator and accelerator.backward,
            get_default_dtype(),
            _native.selected_isa(),
        )

    def is_input(self, item: object) -> bool:
        """Whether a replay takes its values. A tensor that may get a `.grad` counts as itself."""
        if not isinstance(item, Tensor) or item.is_sparse or isinstance(item, Parameter):
            return False
        return self._copies_leaves or (node := node_of(item)) is None or bool(node.parents)

    def _what_decides(self, item: Any) -> object:
        if self.is_input(item):
            return layout_of(item)
        return (type(item), item) if isinstance(item, _UNCHANGING) else _Identity(item)


class _Identity:
    def __init__(self, item: object) -> None:
        self._item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._item is self._item


class CompiledFunction:
    def __init__(self, function: Callable[..., Any], fullgraph: bool, is_forward: bool) -> None:
        """`is_forward` if it is known only to compute results, as a module does."""
        self._function, self._fullgraph, self._is_forward = function, fullgraph, is_forward
        self._entries: list[_Entry] = []  # the last used first
        self._workspace = Workspace()
        self._lock = threading.Lock()
        self._kept_tensors: object = None  # the key of the last recording, if that did
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._fullgraph, self._is_forward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if context.recorder is not None or not self._lock.acquire(blocking=False):
            return self._function(*args, **kwargs)
        try:
            call = _Call(args, kwargs, self._is_forward)
            entry = self._find(call)
            if entry is None:
                return self._record(call)
            made, workspace = entry.recording, self._workspace
            if made is None or workspace.is_held:
                return self._function(*args, **kwargs)
            if entry.backward is not None:
                return made.nested(entry.backward.replayed(made, call.inputs, workspace))
            return made.nested(list(map(wrap, made.replay(call.inputs, workspace))))
        finally:
            self._lock.release()

    def _find(self, call: _Call) -> _Entry | None:
        for place, entry in enumerate(self._entries):
            made = entry.recording
            if entry.key == call.key and (made is None or made.applies(call.inputs)):
                self._entries.insert(0, self._entries.pop(place))
                return entry
        return None

    def _record(self, call: _Call) -> Any:
        recorder = StepRecorder()
        returned, stand_ins = self._run_recorded(recorder, call)
        results: list[Tensor] = []
        template = mapped(returned, lambda item: _marked(item, results, recorder))
        backward = None
        if not recorder.frees_graph and any(result.requires_grad for result in results):
            backward = Backward(recorder, results, stand_ins)
        made = Recording(recorder, template, [] if recorder.refusal else results)
        entry = _Entry(call.key, made, backward)
        if recorder.refusal:
            self._conclude(recorder, entry)
            return returned

        self._is_forward |= backward is not None and not recorder.touched
        del returned  # from here on, only what the function itself holds may stay alive
        if backward is not None:
            inner, conclude = (results, stand_ins), lambda: self._conclude(recorder, entry)
            return made.nested(backward.recorded(recorder, made, inner, call.inputs, conclude))
        results[:] = [wrap(copy_of(result._array)) for result in results]
        self._conclude(recorder, entry)
        return made.nested(results)

    def _run_recorded(self, recorder: StepRecorder, call: _Call) -> tuple[Any, list[Tensor]]:
        """The function gets stand-ins, so that an input is told from all else over its memory."""
        stand_ins = list(map(_stand_in, call.inputs))
        nodes, remaining = list(map(node_of, stand_ins)), iter(stand_ins)
        for tensor in stand_ins:
            recorder.add_input(tensor._array)
        for item in call.items:
            _watch_argument(item, recorder)
        args, kwargs = mapped(call.nest, lambda x: next(remaining) if call.is_input(x) else x)
        with recording(recorder):
            returned = self._function(*args, **kwargs)
        for tensor, stand_in, node in zip(call.inputs, stand_ins, nodes, strict=True):
            storage_of(tensor._array).version += stand_in._version
            if node_of(stand_in) is not node:
                recorder.give_up("changes the history of an argument")
                rebase(tensor, stand_in)
            elif node is not None and (recorder.touched or recorder.frees_graph):
                recorder.give_up("runs backward, and has an argument with a history")
        return returned, stand_ins

    def _conclude(self, recorder: StepRecorder, entry: _Entry) -> None:
        assert entry.recording is not None
        if not recorder.refusal and recorder.has_survivors(entry.recording.gradients_left):
            # A first call may build what later ones only use, such as a table.
            is_first_time, self._kept_tensors = self._kept_tensors != entry.key, entry.key
            if is_first_time:
                return
            recorder.give_up(_KEEPS_TENSORS)
        self._kept_tensors = None
        if recorder.refusal:
            entry = _Entry(entry.key, None)
            self._object(recorder.refusal)
        self._entries = [entry, *self._entries][:MOST_RECORDINGS]

    def _object(self, reason: str) -> None:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        if self._fullgraph:
            raise RuntimeError(f"compile: {name} cannot be replayed, because it {reason}")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"compile: {name} runs eagerly, because it {reason}", stacklevel=6)


def _stand_in(tensor: Tensor) -> Tensor:
    array = settle(tensor._array)
    return record("compile", _native.alias(array, array.flags.writeable), pass_through, tensor)


def _watch_argument(item: object, recorder: StepRecorder) -> None:
    """Another object counts as itself, with the attributes that it has now."""
    if isinstance(item, Tensor) and item.is_sparse:
        recorder.give_up("takes a sparse tensor")
    elif isinstance(item, (Tensor, *_UNCHANGING)):
        return
    elif hasattr(item, "__dict__") and not hasattr(item, "__array__"):
        recorder.watch(vars(item), *(x for x in vars(item).values() if isinstance(x, dict)))
    elif not isinstance(item, Hashable):
        recorder.give_up(f"takes a {type(item).__name__}, whose contents may change unnoticed")


def _marked(item: object, results: list[Tensor], recorder: StepRecorder) -> object:
    if isinstance(item, Tensor) and not item.is_sparse:
        results.append(item)
        return RESULT
    if not isinstance(item, _UNCHANGING):
        recorder.give_up(f"returns a {type(item).__name__}, which a replay cannot build")
    return item
