"""A compiled function: its recordings, and whether a call replays, records or does neither."""

import inspect
import threading
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from zgrad.autograd.engine import accumulating
from zgrad.backends.context import context
from zgrad.compiler.backward import Backward
from zgrad.compiler.calls import Call
from zgrad.compiler.nesting import mapped
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.replay import RESULT, Recording, copy_of
from zgrad.compiler.rerun import Rerun, contents_of
from zgrad.compiler.watching.identities import Known
from zgrad.compiler.watching.kinds import UNCHANGING, is_own
from zgrad.compiler.watching.reach import SELF_REPORTING
from zgrad.compiler.workspace import Workspace
from zgrad.core.generator import are_draws_logged
from zgrad.core.tape import saving
from zgrad.core.tensor import Tensor, wrap

MOST_RECORDINGS = 16
_MOST_FOR_A_KEY = 4  # training or not, with a gradient to add to or not
_MOST_FUTILE = 8  # recordings in a row for tensors of the same shapes

_KEEPS_TENSORS = "keeps a tensor of its own, other than by returning it or in .grad"
_OTHER_CHANGES = (
    "an argument that is not a tensor, a tensor that it may tell by identity, or an optimizer keeps"
    " changing, or its results require grad and no backward follows"
)


class _Entry(NamedTuple):
    key: object
    recording: Recording | None  # None if such calls run eagerly
    backward: Backward | None = None


class CompiledFunction:
    def __init__(self, function: Callable[..., Any], fullgraph: bool, is_forward: bool) -> None:
        """`is_forward` if it is known only to compute results, as a module does."""
        self._function, self._fullgraph, self._is_forward = function, fullgraph, is_forward
        self._entries: list[_Entry] = []  # the last used first
        self._workspace, self._known = Workspace(), Known()
        self._lock = threading.Lock()
        self._doubted = deque[object](maxlen=MOST_RECORDINGS)  # keys that get one more recording
        self._unreplayed = deque[object](maxlen=_MOST_FUTILE)  # the shapes recorded since a replay
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._fullgraph, self._is_forward)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # An outer recording, a checkpoint and saved-tensor hooks must see each op.
        is_observed = context.recorder is not None or saving.pack is not None or are_draws_logged()
        if is_observed or not self._lock.acquire(blocking=False):
            return self._function(*args, **kwargs)
        try:
            call = Call(args, kwargs, self._is_forward, self._known)
            # A replay that adds to a `.grad` must not meet another thread's addition.
            adds = any(x.recording and x.recording.reads_gradients for x in self._entries)
            with accumulating if adds else nullcontext():
                entry, workspace = self._find(call), self._workspace
                made = None if entry is None or workspace.is_held else entry.recording
                if entry and made:
                    self._unreplayed.clear()
                    if call.key in self._doubted:
                        self._doubted.remove(call.key)
                    if entry.backward is None:
                        return made.nested(list(map(wrap, made.replay(call.inputs, workspace))))
            if entry is None and self._is_worth_recording(call):
                return self._record(call.surveyed(self._function))
            if entry is None or made is None or entry.backward is None:
                return self._function(*args, **kwargs)
            rerun, overwritten = Rerun(self._function, call), contents_of(made.written)
            with rerun.draws.listening():
                results = made.replay(call.inputs, workspace)
            rerun.conclude(made, overwritten)
            return made.nested(entry.backward.replayed(made, results, rerun, workspace))
        finally:
            self._lock.release()

    def _find(self, call: Call) -> _Entry | None:
        for place, entry in enumerate(self._entries):
            made = entry.recording
            if entry.key == call.key and (made is None or made.applies(call.inputs)):
                if place:
                    self._entries.insert(0, self._entries.pop(place))
                return entry
        return None

    def _is_worth_recording(self, call: Call) -> bool:
        shapes = [tensor.shape for tensor in call.inputs]
        if self._unreplayed.count(shapes) == _MOST_FUTILE:
            alike = (x.recording for x in self._entries if x.recording and x.key == call.key)
            where = next((made.guards.changed() for made in alike), None)
            cause = f"{where} keeps changing" if where else _OTHER_CHANGES
            self._object(f"must be recorded anew each time: {cause}")
            return False
        self._unreplayed.append(shapes)
        return True

    def _record(self, call: Call) -> Any:
        rerun, recorder = Rerun(self._function, call), StepRecorder()
        with rerun.draws.listening():
            returned, stand_ins = call.run_recorded(self._function, recorder)
        if id(returned) in recorder.watcher.reach.containers:
            recorder.give_up("returns a list or a dict that is older than the call")
        results: list[Tensor] = []
        template = mapped(returned, lambda item: _marked(item, results, recorder))
        backward = Backward.if_needed(recorder, results, stand_ins, partial(self._demote, call.key))
        made = None if recorder.refusal else Recording.of(recorder, template, results)
        entry = _Entry(call.key, made, backward)
        if made is None:
            self._conclude(recorder, entry)
            return returned

        self._is_forward |= backward is not None and not recorder.touched
        del returned  # from here on, only what the function itself holds may stay alive
        if backward is not None:
            inner, conclude = (results, stand_ins), lambda: self._conclude(recorder, entry)
            rerun.conclude(made, recorder.overwritten)
            return made.nested(backward.recorded(recorder, made, inner, rerun, conclude))
        results[:] = [wrap(copy_of(result._array)) for result in results]
        stand_ins.clear()
        self._conclude(recorder, entry)
        return made.nested(results)

    def _conclude(self, recorder: StepRecorder, entry: _Entry) -> None:
        made = None if recorder.refusal else entry.recording
        if made is not None and recorder.has_survivors(made.gradients_left):
            recorder.doubt(_KEEPS_TENSORS)
        if recorder.is_tentative and entry.key not in self._doubted:
            self._doubted.append(entry.key)
        elif recorder.refusal:
            self._object(recorder.refusal)
            self._keep(_Entry(entry.key, None))
        else:
            self._keep(entry)

    def _demote(self, key: object, reason: str) -> None:
        """Calls whose backward has to run them again are quicker without a replay."""
        if not self._fullgraph:
            self._keep(_Entry(key, None))
            self._object(reason)

    def _keep(self, entry: _Entry) -> None:
        # Old recordings hold on to the parameters and the state that they were made for.
        usable = [old for old in self._entries if not (old.recording and old.recording.is_outdated)]
        surplus = [old for old in usable if old.key == entry.key][_MOST_FOR_A_KEY - 1 :]
        kept = [old for old in usable if not any(old is each for each in surplus)]
        self._entries = [entry, *kept][:MOST_RECORDINGS]

    def _object(self, reason: str) -> None:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        if self._fullgraph:
            raise RuntimeError(f"compile: {name} cannot be replayed, because it {reason}")
        if not self._has_warned:
            self._has_warned = True
            message = f"compile: {name} runs eagerly, because it {reason}"
            warnings.warn(message, stacklevel=_level_of_caller())


SELF_REPORTING[CompiledFunction] = {"_function"}


def _level_of_caller() -> int:
    """The `stacklevel` of the nearest code that is not zgrad's."""
    frame, level = inspect.currentframe(), 0
    while frame and is_own(frame.f_globals.get("__name__")):
        frame, level = frame.f_back, level + 1
    return level


def _marked(item: object, results: list[Tensor], recorder: StepRecorder) -> object:
    if isinstance(item, Tensor) and not item.is_sparse:
        results.append(item)
        return RESULT
    if not isinstance(item, UNCHANGING):
        recorder.give_up(f"returns a {type(item).__name__}, which a replay cannot build")
    return item
