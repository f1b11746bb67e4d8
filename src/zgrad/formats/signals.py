"""Catching the signals that would end the process."""

import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from zgrad.backends.cgroups import text_of

_HARMLESS = {"CHLD", "CONT", "INFO", "TSTP", "TTIN", "TTOU", "URG", "WINCH"}
_UNCATCHABLE = {"KILL", "STOP"}
_FAULTS = {"BUS", "FPE", "ILL", "SEGV", "SYS", "TRAP"}  # a handler would return to the fault
_FATAL = signal.valid_signals() - {
    getattr(signal, f"SIG{name}", None) for name in _HARMLESS | _UNCATCHABLE | _FAULTS
}


def unhandled_signals() -> list[int]:
    """The fatal ones that Python code neither handles nor ignores, as it does under nohup."""
    return [number for number in _FATAL if signal.getsignal(number) is signal.SIG_DFL]


def fatal_signals() -> list[int]:
    """Those that would end the process now, since no C library handles them either."""
    caught = re.search(r"SigCgt:\s*(\w+)", text_of(Path("/proc/self/status")))
    handled = int(caught[1], 16) if caught else 0
    return [number for number in unhandled_signals() if not handled & 1 << (number - 1)]


@contextmanager
def handling(numbers: list[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Python lets only the main thread handle signals, so in any other this does nothing."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {number: signal.getsignal(number) for number in numbers if in_main_thread}
    try:
        for number in previous:
            signal.signal(number, lambda number, _frame: handler(number))
        yield
    finally:
        for number, usual in previous.items():
            signal.signal(number, usual)
