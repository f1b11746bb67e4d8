"""What the current thread is doing, as far as kernels care."""

import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

from zgrad.backends import _native
from zgrad.backends.dtypes import DType

Phase = Literal["forward", "backward", "step"]
# Called with a kernel's name, its backend, why faster ones declined, its seconds and its FLOPs.
Observer = Callable[[str, str, str, float, int], None]


class Accelerator(Protocol):
    """A backend whose choice depends on shapes and on where the data is, and which may give up."""

    is_simulated: bool
    backward: bool  # whether it takes work from that phase too
    settings: Hashable  # equal for two that make the same plans
    native_counts: _native.Counts
    # For the native shortcut. By phase, the kernels that it may take, each with the problems that
    # it leaves to the CPU unless an operand is only on the device.
    staying: dict[Phase, dict[Any, set[Hashable]]]

    def attempt(self, kernel: Any, args: Sequence[Any]) -> Any:
        """The kernel's result, or else a string that says why the CPU must compute it."""

    def splits(self, kernel: Any, args: Sequence[Any]) -> bool:
        """Whether `attempt` would do no more than call other kernels."""

    def plans(self, kernel: Any, args: Sequence[Any]) -> Any:
        """The `Offloaded` for calls with such arguments, unless the CPU computes them all."""

    def explain(self, name: str, declined: _native.Declined) -> str:
        """Why the CPU computed a kernel after all. It warns, if the cause deserves that."""


class Recorder(Protocol):
    """Writes down a step for `zgrad.compile`. See recording.py for the usual ways to address it."""

    def run(self, kernel: Any, args: Sequence[Any]) -> Any: ...

    def call(self, function: Callable[..., Any], args: Sequence[Any], writes: int) -> Any: ...

    def give_up(self, reason: str) -> None: ...

    def read(self, array: Any) -> None:
        """Python is about to look at these values."""

    def pause(self) -> AbstractContextManager[None]:
        """The block is no part of the step, and what it makes counts as older."""

    def watch(self, *tables: Mapping[Any, Any], holds: Callable[[], bool] | None = None) -> None:
        """Replay only while the tables hold what they do after this step, and `holds()` is true."""

    def watch_groups(self, optimizer: Any) -> None:
        """Replay only while the same parameters are in the same groups."""

    def hand_over(self, owner: Any, moved_grads: dict[Any, Any] | None = None) -> None:
        """Replays will call the Python of this optimizer's or scheduler's step.

        That step says in `moved_grads` what each `.grad` is to be that it has dropped or added.
        """

    def touch_grad(self, tensor: Any, reads: bool) -> None:
        """A tensor's `.grad` is about to be read, or only to be replaced."""

    def walk(self, nodes: Iterable[Any], retains: bool) -> None:
        """A backward pass is about to visit these nodes."""


class _Context(threading.local):
    phase: Phase = "forward"
    autocast: DType | None = None  # the dtype of products, within `autocast`
    autocast_caches = True  # whether it may keep weights' 8-bit codes
    outer_autocasts: tuple[tuple[DType | None, bool], ...] = ()  # what its blocks will restore
    observers: tuple[Observer, ...] = ()
    accelerator: Accelerator | None = None
    recorder: Recorder | None = None
    before_writing: tuple[Callable[[Any], None], ...] = ()  # told of each in-place op's target


context = _Context()


def report(op: str, backend: str, reason: str, seconds: float, flops: int) -> None:
    for observe in context.observers:
        observe(op, backend, reason, seconds, flops)


def report_conversions() -> float:
    """Report this thread's conversions since it last did, and return their seconds."""
    if not context.observers:
        return 0.0
    total = 0.0
    for kind, is_backward, count, seconds in _native.take_conversions():
        # A download finishes the op that made the result, whichever op now reads that.
        with in_phase("backward" if is_backward else "forward"):
            for _ in range(count):
                report(("stick", "unstick", "rearrange")[kind], "nnpa", "", seconds / count, 0)
        total += seconds
    return total


class in_phase:
    """Count the kernels of a `with` block as part of backward or of the optimizer's step.

    Neither of those is autocast: their dtypes follow from forward's.
    """

    __slots__ = ("_outer", "_phase")

    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def __enter__(self) -> None:
        self._outer = context.phase, context.autocast
        context.phase = self._phase
        if self._phase != "forward":
            context.autocast = None

    def __exit__(self, *_: object) -> None:
        context.phase, context.autocast = self._outer


class autocast_as:
    """Autocast to `dtype` within a `with` block or, given None, not at all."""

    __slots__ = ("_dtype", "_outer")

    def __init__(self, dtype: DType | None) -> None:
        self._dtype = dtype

    def __enter__(self) -> None:
        self._outer, context.autocast = context.autocast, self._dtype

    def __exit__(self, *_: object) -> None:
        context.autocast = self._outer
