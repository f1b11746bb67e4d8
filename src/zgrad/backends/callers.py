"""Who called, for errors that arise far below the op that a user wrote."""

import inspect
from collections.abc import Iterator
from types import FrameType

_NOT_OPS = ("zgrad.testing", "zgrad.cli", "zgrad.training", "zgrad.models", "zgrad.nn.module")


def frames() -> Iterator[tuple[str, FrameType]]:
    """This thread's calls, from the innermost out, each with the name of its module."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame.f_globals.get("__name__", ""), frame


def calling_op(default: str) -> str:
    """The outermost op now running: a public function, or one that keeps its name in `op`."""
    name = default
    for module, frame in frames():
        if not module.startswith("zgrad.") or module.startswith(_NOT_OPS):
            break
        function, op = frame.f_code.co_name, frame.f_locals.get("op")
        if isinstance(op, str):
            name = op
        elif module != __name__ and function in frame.f_globals and function[0] != "_":
            name = function.removeprefix("functional_")
    return name
