"""Naming the op, and the line of the model, that an export cannot take."""

from collections.abc import Iterable
from types import FrameType

_OPS = ("ops", "fft", "linalg", "sparse", "quantization", "primitives", "core.interop")
_BELOW_MODELS = ("onnx", "core", "backends", "autograd", *_OPS)


def culprit(frames: Iterable[tuple[FrameType, int]]) -> str:
    """From frames and their lines, innermost first."""
    name = "the model"
    for frame, line in frames:
        package, _, module = frame.f_globals.get("__name__", "").partition(".")
        if package != "numpy" and not (package == "zgrad" and module.startswith(_BELOW_MODELS)):
            return f"{name} (at {frame.f_code.co_filename}, line {line})"
        function, op = frame.f_code.co_name, frame.f_locals.get("op")
        if package == "zgrad" and module.startswith(_OPS):
            if isinstance(op, str):
                name = op
            elif function in frame.f_globals and function[0] != "_":
                name = function.removeprefix("functional_").removeprefix("as_")
    return name
