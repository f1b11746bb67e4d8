"""Replaying one of zgrad's own functions, which needs none of the checks on users' code."""

from collections.abc import Callable

from zgrad.backends.context import context
from zgrad.backends.recording import recording
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.replay import RESULT, Recording
from zgrad.compiler.workspace import Workspace
from zgrad.core.tensor import Tensor, wrap


class Replayed:
    """Records a function's first call, and replays that for the later ones.

    The function must call the same kernels each time, on arguments of the same shapes, and without
    gradients. It is passed anew with each call, so that its owner is not kept alive.
    """

    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._workspace = Workspace()

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        if context.recorder is not None:
            return function(*inputs)
        if self._recording:
            return wrap(self._recording.replay(inputs, self._workspace)[0])
        recorder = StepRecorder()
        for tensor in inputs:
            recorder.add_input(tensor._array)
        with recording(recorder):
            result = function(*inputs)
        self._recording = Recording.of(recorder, RESULT, [result])
        return result
