"""Watching a step's Python while it is recorded: what it depends on, and what it changes."""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

import numpy as np

from zgrad.backends.context import context
from zgrad.backends.storage import Array
from zgrad.compiler.watching import kinds
from zgrad.compiler.watching.bytecode import codes_in, names_by_line
from zgrad.compiler.watching.guards import Guards
from zgrad.compiler.watching.reach import Reach
from zgrad.optim.optimizer import Optimizer
from zgrad.optim.schedules.base import LRScheduler

_Tracer = Callable[[FrameType, Any, Any], Any]
_RECORDING = {f"zgrad.compiler.{name}" for name in ("recorder", "trace", "watching.guards")}


class Watcher:
    def __init__(self, guards: Guards) -> None:
        self.reach = Reach(guards)
        self._guards = guards
        self.has_followed = False  # any code but zgrad's
        self._doubt: str | None = None
        self._codes: dict[int, CodeType] = {}  # that have run
        self._inner_codes: set[int] = set()  # of the functions that those can define
        self._lines: set[tuple[int, int, int | None]] = set()
        # Replays do call the Python of optimizers and schedulers, which has its own reach.
        self.host = Reach(Guards(), is_exhaustive=True)
        self._host_changes: set[int] = set()  # the ids of what zgrad's own steps change

    def run(self, function: Callable[[], Any]) -> Any:
        """A debugger's or a coverage tool's trace function goes on being called."""
        outer, recorder, collects = sys.gettrace(), context.recorder, gc.isenabled()

        def on_call(frame: FrameType, event: Any, arg: Any) -> _Tracer | None:
            theirs: _Tracer | None = None
            if outer is not None:
                theirs = outer(frame, event, arg)
                if sys.gettrace() is outer:  # coverage puts itself back
                    sys.settrace(on_call)
            if context.recorder is not recorder or not self._enters(frame):
                return theirs

            def on_line(frame: FrameType, event: str, arg: Any) -> _Tracer:
                nonlocal theirs
                if event == "line" and context.recorder is recorder:
                    self._follow(frame, frame.f_lineno)
                theirs = theirs and (theirs(frame, event, arg) or theirs)
                return on_line

            return on_line

        gc.disable()  # or any object's finalizer could seem to be part of the step
        sys.settrace(on_call)
        try:
            return function()
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(outer)
            else:
                self._doubt = "is being debugged"
            if collects:
                gc.enable()

    def hand_over(self, owner: Optimizer | LRScheduler) -> None:
        """Replays will call a step of `owner`'s, whose branches may differ from this one's."""
        host = self.host
        host.names.update(("step", "get_lr", "lr_lambdas", "_scale_fn", "_schedulers"))
        host.visit(type(owner).__name__, owner)
        host.explore()
        if isinstance(owner, Optimizer):
            changes = [owner.state, *owner.state.values()]
        else:
            changes = [x for x in host.seen.values() if issubclass(type(x), LRScheduler)]
            changes += owner.optimizer.param_groups
        self._host_changes.update(map(id, changes))

    @property
    def host_may_move_grads(self) -> bool:
        return "grad" in self.host.stores or "zero_grad" in self.host.methods

    def objection(self, written: Iterable[Array]) -> str | None:
        """Why a replay would not do what this call's Python did. Its kernels wrote `written`."""
        self.reach.seal()
        if refusal := self.reach.refusal or self._doubt:
            return refusal
        if where := self._guards.changed():
            return f"changes {where}"
        if where := next(self._shared_with_host(), None):
            return f"shares {where} with the step of an optimizer or a scheduler"
        for memory in written if self.reach.arrays else ():
            for where, array in self.reach.arrays:
                if np.may_share_memory(array, memory):
                    return f"uses {where}, an array over a tensor that it changes"
        return None

    def _shared_with_host(self) -> Iterator[str]:
        ours, host = self.reach, self.host
        changes_containers = not kinds.CHANGING.isdisjoint(host.stores | host.methods)
        for (owner, name), where in ours.entries.items():
            is_stored = (owner, name) in host.entries and name in host.stores | ours.stores
            if is_stored or owner in self._host_changes:
                yield where
        for container, where in ours.containers.items():
            is_changed = changes_containers and container in host.containers
            if is_changed or container in self._host_changes:
                yield where

    def _enters(self, frame: FrameType) -> bool:
        """Whether its lines are to be followed."""
        code, module = frame.f_code, frame.f_globals.get("__name__")
        is_own = kinds.is_own(module)
        if id(code) in self._codes:
            return not is_own
        if self.reach.refusal or module in _RECORDING:
            return False
        if not (is_own or id(code) in self.reach.functions or id(code) in self._inner_codes):
            # Libraries call each other by ways of their own.
            if not (kinds.is_standard(module) or kinds.is_numerical(module)):
                self._doubt = f"calls {code.co_name} by a way that cannot be watched"
            return False
        self._codes[id(code)] = code
        self._inner_codes.update(map(id, codes_in(code)))
        self.reach.enter(code, is_own)
        if not is_own:
            self._follow(frame, None)
        return not is_own

    def _follow(self, frame: FrameType, line: int | None) -> None:
        code, space, self.has_followed = frame.f_code, frame.f_globals, True
        if (key := (id(code), id(space), line)) not in self._lines and not self.reach.refusal:
            self._lines.add(key)
            if names := names_by_line(code).get(line):
                self.reach.follow(names, code, space)
            if self.reach.refusal:
                self.reach.refusal += _way_into_library(frame)


def _way_into_library(frame: FrameType | None) -> str:
    """Which function of the standard library the user called, if the frame lies within one."""
    way = ""
    while frame and kinds.is_standard(module := frame.f_globals.get("__name__")):
        way, frame = f" (through {module}'s {frame.f_code.co_name})", frame.f_back
    return way
