"""Watching a step run eagerly, and writing down its kernels."""

import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dispatch, kernels
from zgrad.backends.context import context
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.recording import recording
from zgrad.backends.storage import (
    Array,
    Storage,
    adopt,
    bytes_of,
    empty,
    find_storage,
    root_of,
    settle,
    storage_of,
)
from zgrad.compiler.trace import Buffer, Route, Section, Step, View, arrays_of
from zgrad.compiler.watching.guards import Guards
from zgrad.compiler.watching.watcher import Watcher
from zgrad.core.node import Node, next_serial
from zgrad.core.tensor import Tensor

_READS_VALUES = "reads a tensor's values in Python, as item(), an `if`, a boolean index or MPI does"


class Touched(NamedTuple):
    """A tensor whose `.grad` the step reads or sets."""

    tensor: Callable[[], Tensor | None]  # None once it is gone
    reads: bool  # whether it looks at the gradient that was there before
    incoming: Tensor | None  # that gradient


class MovedGrads(NamedTuple):
    """The gradients that an optimizer's own step dropped, or gave to parameters that had none."""

    latest: dict[Tensor, Tensor | None]  # which each replay of that step fills anew
    owners: set[int]  # the ids of the parameters whose `.grad` nothing touches afterwards


class StepRecorder:
    """Holds none of the step's arrays, so they are freed as they would be without it."""

    def __init__(self) -> None:
        self.sections = [Section()]
        self.guards = Guards()
        self.watcher = Watcher(self.guards)
        self.is_tentative = False  # whether the refusal may be about the first call alone
        self.has_host_steps = False
        self.overwritten: dict[Storage, tuple[Array, Array]] = {}  # see Rerun
        self.first_versions: dict[Storage, int] = {}  # of those
        self.moved_grads: list[MovedGrads] = []
        self._optimizers: list[object] = []
        self._tables: dict[int, Mapping[Any, Any]] = {}
        self.touched: dict[int, Touched] = {}
        self.fixed: dict[Storage, Buffer] = {}
        self.refusal: str | None = None
        self.has_run_backward = False
        self.spent_nodes: set[int] = set()  # the serials of the ops that a backward pass has freed
        self.first_node = next_serial()
        self._first_storage = _next_storage()
        self._made_in_pauses: set[int] = set()
        self._accelerator = context.accelerator
        self._buffers: dict[int, Buffer] = {}  # by their Storage's serial
        self._made: dict[Buffer, weakref.ref[Array]] = {}  # by the step itself
        self._constants: dict[Buffer, int] = {}  # where each is first used

    # What `context.recorder` is told

    def run(self, kernel: AnyKernel, args: Sequence[Any]) -> Any:
        if kernel is kernels.nonzero:
            self.give_up(_READS_VALUES)
        accelerator = context.accelerator
        if accelerator is not None and accelerator.splits(kernel, args):
            return accelerator.attempt(kernel, args)
        plans = accelerator and accelerator.plans(kernel, args)
        if kernel.place(args, dispatch.backends).backend != "simd":
            return self._note(kernel, args, kernel.writes, Route.PYTHON)
        return self._note(
            kernel, args, kernel.writes, Route.DEVICE if plans else Route.NATIVE, plans
        )

    def call(self, function: Callable[..., Any], args: Sequence[Any], writes: int) -> Any:
        return self._note(function, args, writes, Route.PYTHON)

    def give_up(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def read(self, array: Array) -> None:
        storage = find_storage(array)
        if storage and (storage.serial in self._buffers or self.is_fixed(array)):
            self.give_up(_READS_VALUES)

    def touch_grad(self, tensor: Tensor, reads: bool) -> None:
        for moved in self.moved_grads:
            if id(tensor) in moved.owners:
                moved.owners.remove(id(tensor))
                if reads and self.watcher.host_may_move_grads:
                    self.give_up("reads a gradient that an optimizer's own step may have dropped")
        known = self.touched.get(id(tensor))
        if known is not None and known.tensor() is tensor:
            return
        incoming = tensor._grad if reads else None
        reference = weakref.ref(tensor) if incoming is None else lambda: tensor
        self.touched[id(tensor)] = Touched(reference, reads, incoming)
        if incoming is not None and (incoming.is_sparse or incoming.requires_grad):
            self.give_up("adds to a gradient that is sparse or has a history")
        elif incoming is not None:
            self.add_input(incoming._array)

    def walk(self, nodes: Iterable[Node], retains: bool) -> None:
        self.has_run_backward = True
        for node in nodes:
            if node.parents and node.serial < self.first_node:
                self.give_up("runs backward through ops from outside it")
            elif node.parents and not retains:
                self.spent_nodes.add(node.serial)

    def watch(self, *tables: Mapping[Any, Any], holds: Callable[[], bool] | None = None) -> None:
        self._tables.update((id(table), table) for table in tables)
        if holds is not None:
            self.guards.require(holds)

    def watch_groups(self, optimizer: Any) -> None:
        if optimizer not in self._optimizers:
            self._optimizers.append(optimizer)
            where, guards = f"the groups of {type(optimizer).__name__}", self.guards
            guards.add_items(where, guards.add(where, getattr, optimizer, "param_groups", None))
            for group in optimizer.param_groups:
                guards.add_items(where, guards.add(where, dict.get, group, "params", None))

    def hand_over(self, owner: Any, moved_grads: dict[Tensor, Any] | None = None) -> None:
        self.has_host_steps = True
        with recording(None):
            self.watcher.hand_over(owner)
        if moved_grads is not None:
            owners = set(map(id, owner._parameters()))
            self.moved_grads.append(MovedGrads(moved_grads, owners))
            if "zero_grad" in self.watcher.host.methods and self.touched.keys() - owners:
                self.give_up("has an optimizer whose own step may clear others' gradients")

    @contextmanager
    def pause(self) -> Iterator[None]:
        first = _next_storage()
        with recording(None):
            yield
        self._made_in_pauses.update(range(first, _next_storage()))

    # For the compiled function

    def observe(self, function: Callable[[], Any]) -> Any:
        """Record what `function` does."""
        with recording(self):
            return self.watcher.run(function)

    def review(self) -> None:
        """Give up if the Python that was observed did more than call kernels."""
        while self._tables:
            self.guards.add_items("an optimizer's state", self._tables.popitem()[1].values())
        written = (b.fixed for b in self.fixed.values() if b.written and b.fixed is not None)
        if objection := self.watcher.objection(map(bytes_of, written)):
            self.doubt(objection)

    def doubt(self, reason: str) -> None:
        """Give up, over what a first call often does and later ones do not, as filling a cache."""
        if not self.refusal:
            self.refusal, self.is_tentative = reason, True

    def add_input(self, array: Array, is_temporary: bool = False) -> None:
        """Each replay will bring other values. A temporary array should not outlive the step."""
        storage = storage_of(array)
        if storage.serial in self._buffers:
            self.give_up("reads a gradient that shares its memory with another tensor")
        buffer = self._buffers[storage.serial] = Buffer(storage.nbytes)
        self.sections[-1].inputs.append(View.of(array, buffer))
        if is_temporary:
            self._made[buffer] = weakref.ref(array)

    def add_output(self, array: Array) -> View:
        self.sections[-1].outputs.append(view := self._view(array))
        return view

    def has_survivors(self, expected: Iterable[View]) -> bool:
        """Whether something outside holds what the step made. No replay would update that."""
        others = self._made.keys() - {view.buffer for view in expected}
        if any(self._made[buffer]() is not None for buffer in others):
            gc.collect()
        return any(self._made[buffer]() is not None for buffer in others)

    # Buffers

    def _note(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        writes: int,
        route: Route,
        plans: Any = None,
    ) -> Any:
        context.recorder = None
        try:
            if self.refusal:
                return function(*args)
            views = tuple(
                self._view(arg, place < writes, function is kernels.copy)
                if isinstance(arg, np.ndarray)
                else arg
                for place, arg in enumerate(args)
            )
            outcome = function(*args)
        finally:
            context.recorder = self
        arrays = arrays_of(outcome)
        results = tuple(None if x is None else View.of(x, self._new_buffer(x)) for x in arrays)
        offload = None if context.accelerator is self._accelerator else (context.accelerator,)
        step = Step(function, views, results, writes, route, context.phase, offload, plans)
        self.sections[-1].steps.append(step)
        return outcome

    def _view(self, array: Array, written: bool = False, overwritten: bool = False) -> View:
        if array.ndim and find_storage(array) is None:
            self.give_up(_READS_VALUES)  # NumPy has copied them
        array = adopt(array)
        storage = storage_of(array)
        if storage.serial not in self._buffers:
            if self.is_fixed(array):
                self.fixed[storage] = self._buffers[storage.serial] = Buffer(storage.nbytes, array)
                self.guards.pin(storage)
            elif written and overwritten and storage.lender is None:
                self._new_buffer(array)  # from `empty`
            else:
                self._new_constant(array)
        buffer = self._buffers[storage.serial]
        if written and buffer in self._constants:
            self._thaw(buffer)
        is_forward = context.phase == "forward" and not self.has_run_backward
        if written and is_forward and not buffer.written and storage in self.fixed:
            self.first_versions[storage] = storage.version
            self.overwritten[storage] = array, bytes_of(settle(array)).copy()
        buffer.written |= written
        return View.of(array, buffer)

    def is_fixed(self, array: Array) -> bool:
        serial = storage_of(array).serial
        return serial < self._first_storage or serial in self._made_in_pauses

    def _new_buffer(self, array: Array) -> Buffer:
        storage = storage_of(array)
        if storage.serial not in self._buffers:  # two results may be one array
            buffer = self._buffers[storage.serial] = Buffer(storage.nbytes)
            self._made[buffer] = weakref.ref(root_of(array))
        return self._buffers[storage.serial]

    def _new_constant(self, array: Array) -> None:
        """For values that the step's Python put there, which are the same each time."""
        buffer, values = self._new_buffer(array), bytes_of(settle(array))
        buffer.fixed = empty(values.shape, values.dtype)
        buffer.fixed[...] = values
        self._constants[buffer] = len(self.sections) - 1

    def _thaw(self, buffer: Buffer) -> None:
        """A constant that is written to must start from its first values in each replay."""
        section, start = self.sections[self._constants.pop(buffer)], buffer.fixed
        assert start is not None
        buffer.fixed = None
        args = View.of(start, buffer), View.of(start, Buffer(buffer.nbytes, fixed=start))
        section.steps.insert(0, Step(kernels.copy, args, (), 1, Route.NATIVE, "forward"))


def _next_storage() -> int:
    """A serial between those of the Storages so far and those to come."""
    return storage_of(empty((), np.dtype(np.uint8))).serial
