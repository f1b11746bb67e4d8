"""What code must tell `zgrad.compile`, whose replays run kernels but not the Python around them.

Outside a recording, these cost a test of `context.recorder`.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from zgrad.backends.context import Recorder, context

R = TypeVar("R")


def on_host(function: Callable[..., R], *args: Any, writes: int = 0) -> R:
    """`function(*args)`, which every replay calls too, with that step's arrays among `args`.

    It may read their values and change the first `writes`. It returns None, or a new array that
    has a Storage and always the same shape.
    """
    recorder = context.recorder
    if recorder is None:
        return function(*args)
    result: R = recorder.call(function, args, writes)
    return result


def give_up(reason: str) -> None:
    """The step that is being recorded, if any, cannot be replayed. `reason` follows "it"."""
    if (recorder := context.recorder) is not None:
        recorder.give_up(reason)


def only_once() -> AbstractContextManager[None]:
    """For a block that makes what later steps will find ready, such as a table."""
    return nullcontext() if context.recorder is None else context.recorder.pause()


@contextmanager
def recording(recorder: Recorder | None) -> Iterator[None]:
    outer, context.recorder = context.recorder, recorder
    try:
        yield
    finally:
        context.recorder = outer
