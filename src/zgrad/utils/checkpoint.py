"""Activation checkpointing: running a function again in backward, instead of keeping what it saved.

The function's ops are recorded as usual, but each tensor that they save gives way to an empty slot.
When backward first needs one, the function runs again, and what it saves then fills the slots.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from zgrad.autograd.graph import NOTHING, Stowing
from zgrad.backends.context import context
from zgrad.core.generator import DrawLog
from zgrad.core.grad_mode import enable_grad, grad_mode
from zgrad.core.journal import Journal
from zgrad.core.tape import OpNode, pass_through
from zgrad.core.tensor import Tensor, describe, wrap

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]

Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]

# Of the thread's context, which the second run must find again.
_MODES = ("phase", "accelerator", "autocast")


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function did not do what the first did."""


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], Contexts] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Call a function without keeping its activations, and run it again during backward.

    This trades time for memory, since only the arguments are kept. The second run has the first's
    autocast and NNPA offload. It finds the tensors that the first changed in place as they were,
    and does not change them twice.

    Args:
        function: A function or a module.
        *args: Its arguments.
        use_reentrant: True makes the second run go to its end. Whatever it is, there is just one
            backward pass.
        context_fn: A function that returns a context manager for each of the two runs.
        determinism_check: "default" checks that both runs save tensors of the same shapes and
            dtypes. "none" does not.
        debug: Whether an error lists all that each run saved.
        early_stop: Whether the second run ends at the last tensor that an op saves.
        preserve_rng_state: Whether the second run draws the first's random numbers.
        **kwargs: The function's keyword arguments.

    Returns:
        What `function` returns.

    Example:
        >>> from zgrad.utils.checkpoint import checkpoint
        >>> def block(x):
        ...     print("running")
        ...     return x.square().square()
        >>> x = zgrad.tensor(2.0, requires_grad=True)
        >>> y = checkpoint(block, x)
        running
        >>> y.backward()
        running
        >>> x.grad
        tensor(32.)
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(
            f"checkpoint: determinism_check must be 'default' or 'none', got {determinism_check!r}"
        )
    first, second = context_fn() if context_fn else (nullcontext(), nullcontext())
    if not grad_mode.enabled:
        with first:
            return function(*args, **kwargs)
    draws = DrawLog() if preserve_rng_state else None
    replay = _Replay(function, _Arguments(args, kwargs), draws, second)
    replay.compares, replay.lists_all = determinism_check == "default", debug
    logging = draws.recording() if draws else nullcontext()
    with first, logging, replay.writes.recording(), Stowing(replay.new_slot):
        result = function(*args, **kwargs)
    replay.stops_early = early_stop and not use_reentrant
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply `functions` in turn, as `segments` runs of which all but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(
            f"checkpoint_sequential: segments must be from 1 to the {len(steps)} functions, got"
            f" {segments}"
        )

    def run(x: Any, start: int, end: int) -> Any:
        for step in steps[start:end]:
            x = step(x)
        return x

    size = len(steps) // segments
    last = size * (segments - 1)
    options = {"use_reentrant": use_reentrant, "preserve_rng_state": preserve_rng_state}
    for start in range(0, last, size):
        input = checkpoint(run, input, start, start + size, **options)  # type: ignore[arg-type]
    return run(input, last, len(steps))


class _Place(int):
    """Stands for the tensor at this position among those that were saved."""


def _mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each item of one kind changed."""
    if type(value) in (list, tuple):
        return type(value)(_mapped(item, kind, change) for item in value)
    if type(value) is dict:
        return {key: _mapped(item, kind, change) for key, item in value.items()}
    return change(value) if isinstance(value, kind) else value


class _Arguments:
    """Saves its tensors as an op would, so an outer checkpoint or offload can take them too."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        places: dict[int, _Place] = {}  # a tensor given twice comes back as one
        tensors: list[Tensor] = []

        def place(tensor: Tensor) -> Any:
            if tensor.is_sparse or tensor.is_compressed:
                return tensor
            if id(tensor) not in places:
                places[id(tensor)] = _Place(len(tensors))
                tensors.append(tensor)
            return places[id(tensor)]

        self._structure = _mapped((args, kwargs), Tensor, place)
        self._holder = OpNode("checkpoint", (), NOTHING, pass_through, tensors)

    def restored(self) -> Any:
        return _mapped(self._structure, _Place, self._holder.unpack().__getitem__)


class _Slot:
    """Where a saved tensor was. It is filled only between the second run and its use."""

    def __init__(self, replay: "_Replay") -> None:
        self._replay = replay
        self.filled: dict[int, tuple[Tensor, int]] = {}  # a tensor and its version, by thread

    def __call__(self) -> Tensor:
        if (thread := threading.get_ident()) not in self.filled:
            self._replay.fill_slots()
        tensor, version = self.filled.pop(thread)
        if tensor._version != version:
            raise RuntimeError(
                f"checkpoint: a tensor of shape {list(tensor.shape)} that a gradient needs has been"
                " modified by an inplace operation since; clone it before changing it"
            )
        return tensor


class _AllSaved(BaseException):
    """Ends the second run. It passes through the function's own `except Exception`."""


class _Replay:
    """All that is needed to run the function again. It lives as long as one of its slots does."""

    compares = True
    lists_all = False
    stops_early = True  # as it must if the first run, still under way, asks for a gradient

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: _Arguments,
        draws: DrawLog | None,
        users_context: AbstractContextManager[Any],
    ) -> None:
        self._function, self._arguments = function, arguments
        self._draws, self._users_context = draws, users_context
        self.writes = Journal()
        self._modes = [getattr(context, name) for name in _MODES]
        self._slots: list[weakref.ref[_Slot]] = []
        self._saved: list[str] = []  # a description of each tensor

    def new_slot(self, tensor: Tensor) -> _Slot:
        slot = _Slot(self)
        self._slots.append(weakref.ref(slot))
        self._saved.append(describe(tensor))
        return slot

    def fill_slots(self) -> None:
        found: list[tuple[Tensor, int]] = []

        def collect(tensor: Tensor) -> None:
            kept = wrap(self.writes.preserved(tensor._array))
            found.append((kept, kept._version))
            if self.stops_early and len(found) == len(self._slots):
                raise _AllSaved

        args, kwargs = self._arguments.restored()
        with suppress(_AllSaved), self._as_at_first(), self._users_context, Stowing(collect):
            self._function(*args, **kwargs)
        self._compare([describe(tensor) for tensor, _ in found])
        for reference, entry in zip(self._slots, found, strict=True):
            if slot := reference():
                slot.filled[threading.get_ident()] = entry

    @contextmanager
    def _as_at_first(self) -> Iterator[None]:
        def switch(modes: list[Any]) -> None:
            for name, mode in zip(_MODES, modes, strict=True):
                setattr(context, name, mode)

        outer = [getattr(context, name) for name in _MODES]
        switch(self._modes)
        try:
            draws = self._draws.replaying() if self._draws else nullcontext()
            with enable_grad(), draws, self.writes.undone():
                yield
        finally:
            switch(outer)

    def _compare(self, again: list[str]) -> None:
        if again == self._saved or (len(again) == len(self._saved) and not self.compares):
            return
        pairs = enumerate(itertools.zip_longest(self._saved, again, fillvalue="nothing"))
        index, (first, second) = next((i, pair) for i, pair in pairs if pair[0] != pair[1])
        listing = f"\nfirst run: {self._saved}\nsecond run: {again}" if self.lists_all else ""
        raise CheckpointError(
            f"checkpoint: the function must do the same on each run, but saved tensor {index} was"
            f" {first} on the first and {second} on the second{listing}"
        )
