"""Running a compiled call's Python again, for a backward pass that no replay can give."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from zgrad.backends.context import context, in_phase
from zgrad.backends.storage import Array, Storage, bytes_of, settle
from zgrad.compiler.calls import Call
from zgrad.compiler.nesting import mapped, swapped
from zgrad.compiler.replay import Recording, copy_of
from zgrad.core.generator import DrawLog
from zgrad.core.grad_mode import enable_grad
from zgrad.core.tape import pass_through, record
from zgrad.core.tensor import Tensor, node_of

Contents = dict[Storage, tuple[Array, Array]]  # an array over each, and a copy of its bytes


class Rerun:
    """What a call started from: its arguments, modes and random numbers, and what it overwrote."""

    def __init__(self, function: Callable[..., Any], call: Call) -> None:
        self._function, self._nest = function, mapped(call.nest, lambda item: item)
        self._inputs = {id(tensor): (tensor, _clone(tensor)) for tensor in call.inputs}
        self._modes = context.autocast, context.accelerator
        self.parents = [node for node in map(node_of, call.inputs) if node is not None]
        self.draws = DrawLog()

    def conclude(self, made: Recording, overwritten: Contents) -> None:
        """Once the call has run."""
        self._made, self._overwritten = made, overwritten
        self._versions = [storage.version for storage in made.only_read]

    @contextmanager
    def __call__(self) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """The results with their whole history, and the tensors that stood for the arguments."""
        now = contents_of({storage: array for storage, (array, _) in self._overwritten.items()})
        grads = [(owner, owner._grad) for owner in self._made.grad_owners]
        _put_back(self._overwritten)
        for storage, count in self._made.writes.items():
            storage.version -= count  # so that what has been saved of it stays valid
        try:
            yield self._run()
        finally:
            _put_back(now)
            for owner, grad in grads:
                owner._grad = grad

    def _run(self) -> tuple[list[Tensor], list[Tensor]]:
        made, outer = self._made, context.accelerator
        results: list[Tensor] = []
        with made.guards.rewound(), enable_grad(), in_phase("forward"), self.draws.replaying():
            if [storage.version for storage in made.only_read] != self._versions:
                raise RuntimeError(_CHANGED.format("a tensor that it read"))
            if where := made.guards.changed():
                raise RuntimeError(_CHANGED.format(where))
            arguments = [copy.view_as(copy) for _, copy in self._inputs.values()]
            inputs = dict(zip(self._inputs, map(_clone, arguments), strict=True))
            args, kwargs = swapped(mapped(self._nest, lambda item: item), inputs)
            context.autocast, context.accelerator = self._modes
            try:
                mapped(self._function(*args, **kwargs), results.append)
            finally:
                context.accelerator = outer
        return [item for item in results if isinstance(item, Tensor)], arguments


_CHANGED = "compile: backward must run the call again, but {} has been modified since the call"


def contents_of(arrays: dict[Storage, Array]) -> Contents:
    return {storage: (x, bytes_of(settle(x)).copy()) for storage, x in arrays.items()}


def _put_back(contents: Contents) -> None:
    for storage, (array, values) in contents.items():
        bytes_of(settle(array))[...] = values
        storage.forget_copies()


def _clone(tensor: Tensor) -> Tensor:
    return record("compile", copy_of(tensor._array), pass_through, tensor)
