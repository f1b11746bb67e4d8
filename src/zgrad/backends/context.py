"""What the current thread is doing, as far as kernels care."""

import threading
from collections.abc import Callable
from typing import Literal

Phase = Literal["forward", "backward", "step"]
# Called with a kernel's name, its backend, why faster ones declined, its seconds and its FLOPs.
Observer = Callable[[str, str, str, float, int], None]


class _Context(threading.local):
    phase: Phase = "forward"
    observers: tuple[Observer, ...] = ()


context = _Context()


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
