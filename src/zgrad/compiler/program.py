"""Turning a trace into a native program at planned addresses, and running that."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from time import perf_counter
from typing import Any, NamedTuple

from zgrad.backends import _native, kernels
from zgrad.backends.context import Phase, context, in_phase, report
from zgrad.backends.dispatch import Kernel, backends
from zgrad.backends.storage import Array, Storage, empty, settle, storage_of
from zgrad.compiler.passes.arena import BYTE, Planner
from zgrad.compiler.passes.chains import Chain
from zgrad.compiler.trace import Buffer, Route, Section, Step, View, arrays_of

_pending_of = attrgetter("pending")


class _Launches(NamedTuple):
    """One kernel's part of the native program."""

    name: str
    phase: Phase
    flops: int
    begin: int
    end: int


class _Stretch:
    """Native kernels in a row, which run without the interpreter."""

    def __init__(self, program: _native.Program) -> None:
        self._program = program
        self.kernels: list[_Launches] = []
        # Of the memory that Python sees too: what an accelerator may hold, and what is written.
        self.read: dict[Storage, Array] = {}
        self.written: set[Storage] = set()

    def __call__(self) -> None:
        for storage in filter(_pending_of, self.read):
            settle(self.read[storage])
        for storage in self.written:
            storage.version += 1
        if not context.observers:
            self._program.run(self.kernels[0].begin, self.kernels[-1].end)
            return
        for name, phase, flops, begin, end in self.kernels:
            start = perf_counter()
            self._program.run(begin, end)
            with in_phase(phase):
                report(name, "simd", "", perf_counter() - start, flops)


class _Callback:
    def __init__(self, step: Step, args: Sequence[Any], results: Sequence[Array | None]) -> None:
        self._step, self._args, self._results = step, args, results

    def __call__(self) -> None:
        step, outer = self._step, (context.phase, context.accelerator)
        context.phase = step.phase
        if step.offload:
            (context.accelerator,) = step.offload
        try:
            outcome = step.function(*self._args)
        finally:
            context.phase, context.accelerator = outer
        if outcome is None:
            return
        for planned, array in zip(self._results, arrays_of(outcome), strict=True):
            if planned is not None:
                _deliver(planned, array)


def _deliver(planned: Array, result: Array) -> None:
    """A result that is still on an accelerator stays there until the host needs it."""
    source, target = storage_of(result), storage_of(planned)
    if source.pending is not None and result.strides == planned.strides:
        target.version = source.version
        target.copies, target.pending = source.copies, source.pending
        return
    target.copies = target.pending = None
    kernels.copy(planned, result)


# With each call, the memory that it is the last to use, of which an accelerator may have copies.
_Calls = list[tuple[Callable[[], None], list[Storage]]]


class Part(NamedTuple):
    """A section, ready to run."""

    inputs: list[Array]
    calls: _Calls
    outputs: list[Array]

    def run(self, inputs: Sequence[Array]) -> None:
        for planned, array in zip(self.inputs, inputs, strict=True):
            kernels.copy(planned, array)
        for call, finished in self.calls:
            call()
            for storage in finished:
                storage.copies = storage.pending = None


def plan(sections: Sequence[Section]) -> Planner:
    """A dry run, since only a kernel's binding knows what it allocates."""
    planner = Planner()
    _DryRun(sections).lower(planner.allocate)
    return planner


def build(sections: Sequence[Section], planner: Planner, arena: Array) -> list[Part]:
    offsets = iter(planner.offsets)

    def allocate(nbytes: int) -> Array:
        start = next(offsets)
        return arena[start : start + nbytes]

    builder = _Builder(sections)
    builder.lower(allocate)
    return builder.parts


class _DryRun:
    """Goes through the steps as eager execution would, dropping each array after its last use."""

    def __init__(self, sections: Sequence[Section]) -> None:
        self._sections = sections
        self._program = _native.Program()
        self._memory: dict[Buffer, Array] = {}
        last_users: dict[Buffer, Step | Section] = {}
        for section in sections:
            for step in section.steps:
                last_users.update((view.buffer, step) for view in step.views())
            last_users.update((view.buffer, section) for view in section.outputs)
        self._last_uses = defaultdict[int, list[Buffer]](list)
        for buffer, user in last_users.items():
            self._last_uses[id(user)].append(buffer)

    def lower(self, allocate: Callable[[int], Array]) -> None:
        self._program.capture(allocate, lambda: list(map(self._lower_section, self._sections)))

    def _lower_section(self, section: Section) -> None:
        self._open(self._arrays(section.inputs))
        for step in section.steps:
            if step.route is Route.NATIVE:
                self._capture(step, self._arrays(step.args))
            else:
                self._call_back(step, self._arrays(step.args), self._arrays(step.results))
            self._drop_after(step)
        self._close(self._arrays(section.outputs))
        self._drop_after(section)

    def _arrays(self, items: Sequence[Any]) -> list[Any]:
        """Each view as an array, and anything else as it is."""
        return [self._array(item) if isinstance(item, View) else item for item in items]

    def _array(self, view: View) -> Array:
        buffer = view.buffer
        if buffer not in self._memory:
            fixed = buffer.fixed
            self._memory[buffer] = empty((buffer.nbytes,), BYTE) if fixed is None else fixed
        return view.within(self._memory[buffer])

    def _capture(self, step: Step, args: list[Any]) -> None:
        kernel = step.function
        run = kernel.place(args, backends).run if isinstance(kernel, Kernel) else kernel
        for view, array in zip(step.results, arrays_of(run(*args)), strict=True):
            if view is not None:
                self._memory[view.buffer] = array

    def _drop_after(self, user: Step | Section) -> None:
        for buffer in self._last_uses[id(user)]:
            del self._memory[buffer]

    # To keep any of these arrays would keep its memory from being planned for a later one.

    def _open(self, _inputs: list[Array], /) -> None: ...

    def _call_back(self, _step: Step, _args: list[Any], _results: list[Any], /) -> None: ...

    def _close(self, _outputs: list[Array], /) -> None: ...


class _Builder(_DryRun):
    """Allocates in the same order, and keeps the calls that a replay makes."""

    def __init__(self, sections: Sequence[Section]) -> None:
        super().__init__(sections)
        self.parts: list[Part] = []
        callbacks = (s for each in sections for s in each.steps if s.route is Route.PYTHON)
        self._seen_by_python = {view.buffer for step in callbacks for view in step.views()}

    @property
    def _calls(self) -> _Calls:
        return self.parts[-1].calls

    def _open(self, inputs: list[Array]) -> None:
        self.parts.append(Part(inputs, [], []))

    def _call_back(self, step: Step, args: list[Any], results: list[Any]) -> None:
        self._calls.append((_Callback(step, args, results), []))

    def _close(self, outputs: list[Array]) -> None:
        self.parts[-1].outputs.extend(outputs)

    def _capture(self, step: Step, args: list[Any]) -> None:
        kernel, begin = step.function, len(self._program)
        assert isinstance(kernel, Kernel | Chain)
        super()._capture(step, args)
        if not (self._calls and isinstance(stretch := self._calls[-1][0], _Stretch)):
            self._calls.append((stretch := _Stretch(self._program), []))
        launches = begin, len(self._program)
        stretch.kernels.append(_Launches(kernel.name, step.phase, kernel.flops(*args), *launches))
        for view in step.operands:
            if self._is_shared(view.buffer):
                array = self._memory[view.buffer]
                stretch.read[storage_of(array)] = array
        for view in filter(None, (*step.args[: step.writes], *step.results)):
            if self._is_shared(view.buffer):
                stretch.written.add(storage_of(self._memory[view.buffer]))

    def _is_shared(self, buffer: Buffer) -> bool:
        return buffer.fixed is not None or buffer in self._seen_by_python

    def _drop_after(self, user: Step | Section) -> None:
        for buffer in self._last_uses[id(user)] if isinstance(user, Step) else ():
            if buffer in self._seen_by_python and buffer.fixed is None:
                self._calls[-1][1].append(storage_of(self._memory[buffer]))
        super()._drop_after(user)
