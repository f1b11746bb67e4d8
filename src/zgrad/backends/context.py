"""What the current thread is doing, as far as kernels care."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

Phase = Literal["forward", "backward", "step"]
# Called with a kernel's name, its backend, why faster ones declined, its seconds and its FLOPs.
Observer = Callable[[str, str, str, float, int], None]


class Accelerator(Protocol):
    """A backend whose choice depends on shapes and on where the data is, and which may give up."""

    is_simulated: bool

    def attempt(self, kernel: Any, args: Sequence[Any]) -> Any:
        """The kernel's result, or else a string that says why the CPU must compute it."""


class _Context(threading.local):
    phase: Phase = "forward"
    observers: tuple[Observer, ...] = ()
    accelerator: Accelerator | None = None


context = _Context()


def report(op: str, backend: str, reason: str, seconds: float, flops: int) -> None:
    for observe in context.observers:
        observe(op, backend, reason, seconds, flops)


class in_phase:
    """Count the kernels of a `with` block as part of backward or of the optimizer's step."""

    __slots__ = ("_outer", "_phase")

    def __init__(self, phase: Phase) -> None:
        self._phase = phase

    def __enter__(self) -> None:
        self._outer = context.phase
        context.phase = self._phase

    def __exit__(self, *_: object) -> None:
        context.phase = self._outer
