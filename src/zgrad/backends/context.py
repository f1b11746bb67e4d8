"""What the current thread is doing, as far as kernels care."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol

from zgrad.backends.dtypes import DType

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
    autocast: DType | None = None  # the dtype of products, within `autocast`
    outer_autocasts: tuple[DType | None, ...] = ()  # what its blocks will restore
    observers: tuple[Observer, ...] = ()
    accelerator: Accelerator | None = None


context = _Context()


def report(op: str, backend: str, reason: str, seconds: float, flops: int) -> None:
    for observe in context.observers:
        observe(op, backend, reason, seconds, flops)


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
