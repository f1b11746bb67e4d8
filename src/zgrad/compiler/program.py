"""Turning a trace into a native program at planned addresses, and running that."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import _native, kernels
from zgrad.backends.context import (
    Accelerator,
    Phase,
    context,
    in_phase,
    report,
    report_conversions,
)
from zgrad.backends.dispatch import Kernel, backends
from zgrad.backends.simd.backend import copy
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
    outcome: _native.Outcome | None  # if the device may run it


class _Stretch:
    """Kernels in a row, on the CPU or on one accelerator, which run without the interpreter."""

    def __init__(self, program: _native.Program, offload: tuple[Accelerator | None] | None) -> None:
        self._program, self.offload = program, offload
        self.ledger = _native.Ledger()
        self.kernels: list[_Launches] = []
        # Of the memory that Python sees too: what may be on loan, and what is written.
        self.read: dict[Storage, Array] = {}
        self.written: set[Storage] = set()
        self.held: list[Array] = []  # whose Storages the launches refer to

    def __call__(self) -> None:
        for storage in filter(_pending_of, self.read):
            settle(self.read[storage])
        for storage in self.written:
            storage.version += 1
        accelerator = self.offload[0] if self.offload else context.accelerator
        counts = self.ledger.counts = None if accelerator is None else accelerator.native_counts
        if context.observers:
            for kernel in self.kernels:
                self._observe(kernel, accelerator)
            return
        faults = counts and counts.reruns + counts.failures
        self._program.run(self.kernels[0].begin, self.kernels[-1].end)
        if counts and counts.reruns + counts.failures != faults:
            for kernel in self.kernels:
                _placement(kernel, accelerator)  # which warns

    def _observe(self, kernel: _Launches, accelerator: Accelerator | None) -> None:
        start = perf_counter()
        self._program.run(kernel.begin, kernel.end)
        seconds = perf_counter() - start - report_conversions()
        with in_phase(kernel.phase):
            report(kernel.name, *_placement(kernel, accelerator), seconds, kernel.flops)


def _placement(kernel: _Launches, accelerator: Accelerator | None) -> tuple[str, str]:
    """The backend that last ran it, and why a faster one declined."""
    if kernel.outcome is None or accelerator is None:
        return "simd", ""
    declined = kernel.outcome.declined
    return (
        ("nnpa", "") if declined is None else ("simd", accelerator.explain(kernel.name, declined))
    )


def _call_python(step: Step, args: Sequence[Any], results: Sequence[Array | None]) -> None:
    outer = context.phase, context.accelerator
    context.phase = step.phase
    if step.offload:
        (context.accelerator,) = step.offload
    try:
        outcome = step.function(*args)
    finally:
        context.phase, context.accelerator = outer
    if outcome is None:
        return
    for planned, array in zip(results, arrays_of(outcome), strict=True):
        if planned is not None:
            storage_of(planned).forget_copies()
            kernels.copy(planned, array)


# With each call, the memory that it is the last to use, of which there may be copies.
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
                storage.forget_copies()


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


def _instead(run: Callable[..., Any], args: list[Any], step: Step, planned: Any) -> None:
    """Launch the CPU's kernel, so that it fills the arrays that the device would have."""
    for array in args:
        if isinstance(array, np.ndarray):
            _native.launch_fetch(array)
    for target, result in zip(arrays_of(planned), arrays_of(run(*args)), strict=True):
        if target is not None:
            copy(target, result)
    for array in (*args[: step.writes], *arrays_of(planned)):
        if array is not None:
            _native.launch_forget(array)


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
            if step.route is Route.PYTHON:
                self._call_back(step, self._arrays(step.args), self._arrays(step.results))
            else:
                self._capture(step, self._arrays(step.args))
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
        self._launch(step, args, _native.Ledger())

    def _launch(self, step: Step, args: list[Any], ledger: _native.Ledger) -> Any:
        """Returns the outcome, if the step may run on the device."""
        kernel, outcome = step.function, None
        run = kernel.place(args, backends).run if isinstance(kernel, Kernel) else kernel
        if step.route is Route.DEVICE:
            results, outcome = step.plans.capture(args, ledger, partial(_instead, run, args, step))
        else:
            results = run(*args)
        for view, array in zip(step.results, arrays_of(results), strict=True):
            if view is None:
                continue
            self._memory[view.buffer] = array
            if outcome and (array.dtype, array.strides) != (view.dtype, view.strides):
                # The CPU computed it when the step was recorded, and laid it out in another way.
                self._hold(array)
                del self._memory[view.buffer]
                _native.launch_fetch(array)
                copy(self._array(view), array)
                _native.launch_forget(array)
        return outcome

    def _drop_after(self, user: Step | Section) -> None:
        for buffer in self._last_uses[id(user)]:
            del self._memory[buffer]

    # To keep any of these arrays would keep its memory from being planned for a later one.

    def _hold(self, _array: Array, /) -> None: ...

    def _open(self, _inputs: list[Array], /) -> None: ...

    def _call_back(self, _step: Step, _args: list[Any], _results: list[Any], /) -> None: ...

    def _close(self, _outputs: list[Array], /) -> None: ...


class _Builder(_DryRun):
    """Allocates in the same order, and keeps the calls that a replay makes."""

    def __init__(self, sections: Sequence[Section]) -> None:
        super().__init__(sections)
        self.parts: list[Part] = []
        self._stretch = _Stretch(self._program, None)  # the latest
        steps = [step for section in sections for step in section.steps]
        self._seen_by_python, self._seen_by_device = (
            {view.buffer for step in steps if step.route is route for view in step.views()}
            for route in (Route.PYTHON, Route.DEVICE)
        )

    @property
    def _calls(self) -> _Calls:
        return self.parts[-1].calls

    def _open(self, inputs: list[Array]) -> None:
        self.parts.append(Part(inputs, [], []))

    def _call_back(self, step: Step, args: list[Any], results: list[Any]) -> None:
        self._calls.append((partial(_call_python, step, args, results), []))

    def _close(self, outputs: list[Array]) -> None:
        self.parts[-1].outputs.extend(outputs)

    def _hold(self, array: Array) -> None:
        self._stretch.held.append(array)

    def _capture(self, step: Step, args: list[Any]) -> None:
        kernel, begin = step.function, len(self._program)
        assert isinstance(kernel, Kernel | Chain)
        is_joined = self._calls and self._calls[-1][0] is self._stretch
        if not is_joined or (step.route is Route.DEVICE and step.offload != self._stretch.offload):
            self._stretch = _Stretch(self._program, step.offload)
            self._calls.append((self._stretch, []))
        stretch, is_on_cpu = self._stretch, step.route is Route.NATIVE
        for view in step.operands:
            array = self._memory[view.buffer]
            if self._is_shared(view.buffer):
                stretch.read[storage_of(array)] = array
            if is_on_cpu and (self._is_shared(view.buffer) or view.buffer in self._seen_by_device):
                _native.launch_fetch(array)
        outcome = self._launch(step, args, stretch.ledger)
        for view in filter(None, (*step.args[: step.writes], *step.results)):
            if self._is_shared(view.buffer):
                stretch.written.add(storage_of(self._memory[view.buffer]))
            if is_on_cpu and view.buffer in self._seen_by_device:
                _native.launch_forget(self._memory[view.buffer])
        for buffer in self._last_uses[id(step)]:
            if buffer in self._seen_by_device and buffer.fixed is None:
                _native.launch_forget(self._memory[buffer])
        stretch.held += (
            self._memory[x.buffer] for x in step.views() if x.buffer in self._seen_by_device
        )
        launches = begin, len(self._program), outcome
        stretch.kernels.append(_Launches(kernel.name, step.phase, kernel.flops(*args), *launches))

    def _is_shared(self, buffer: Buffer) -> bool:
        return buffer.fixed is not None or buffer in self._seen_by_python

    def _drop_after(self, user: Step | Section) -> None:
        for buffer in self._last_uses[id(user)] if isinstance(user, Step) else ():
            if buffer in self._seen_by_python and buffer.fixed is None:
                self._calls[-1][1].append(storage_of(self._memory[buffer]))
        super()._drop_after(user)
