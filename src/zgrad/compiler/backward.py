"""A compiled call whose results need gradients is one node of the tape, whose rule replays too."""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.autograd import engine
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.node import Node
from zgrad.autograd.ops.creation import zeros
from zgrad.autograd.tape import Fork, Grads, Wanted
from zgrad.autograd.tensor import Tensor, node_of, wrap
from zgrad.backends import kernels
from zgrad.backends.dtypes import BY_NUMPY
from zgrad.backends.recording import recording
from zgrad.backends.storage import Array, empty
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.recording import Recording, copy_of
from zgrad.compiler.trace import Section
from zgrad.compiler.workspace import Workspace

# From a gradient for each result that needs one, to a gradient or None for each source.
_Run = Callable[[list[Array]], Sequence[Array | None]]


class Backward:
    """The sources of gradients are the arguments that require grad, and then the leaves."""

    def __init__(
        self, recorder: StepRecorder, results: Sequence[Tensor], arguments: Sequence[Tensor]
    ) -> None:
        self._differentiable = [i for i, result in enumerate(results) if result.requires_grad]
        self._leaves = _leaves(recorder, results, arguments)
        self._reached: list[bool] = []  # for each source
        self._needed: list[Tensor] = []
        if any(x.is_complex() for x in (*results, *arguments, *self._leaves) if x.requires_grad):
            recorder.give_up("has complex gradients")

    def recorded(
        self,
        recorder: StepRecorder,
        made: Recording,
        inner: tuple[list[Tensor], list[Tensor]],
        arguments: Sequence[Tensor],
        conclude: Callable[[], None],
    ) -> list[Tensor]:
        """The first call's results. `inner` has those that the function gave, and its arguments."""
        for stand_in in inner[1]:
            if node := node_of(stand_in):
                node.parents = ()  # the outer pass takes over there

        def run(grads: list[Array]) -> Sequence[Array | None]:
            found = self._record(recorder, grads, *inner)
            for tensors in inner:
                tensors.clear()
            self._needed = list(map(wrap, made.read_by_backward()))
            conclude()
            return found

        return self._joined([copy_of(x._array) for x in inner[0]], arguments, _Once(run))

    def replayed(
        self, made: Recording, arguments: Sequence[Tensor], workspace: Workspace
    ) -> list[Tensor]:
        def run(grads: list[Array]) -> Sequence[Array | None]:
            found = iter(made.replay_backward(grads, workspace))
            return [next(found) if reached else None for reached in self._reached]

        results = made.replay(arguments, workspace)
        workspace.hold_for(run)
        return self._joined(results, arguments, _Once(run))

    def _record(
        self,
        recorder: StepRecorder,
        grads: list[Array],
        results: list[Tensor],
        arguments: list[Tensor],
    ) -> list[Array | None]:
        recorder.sections.append(Section())
        seeds = [empty(grad.shape, grad.dtype) for grad in grads]
        for seed, grad in zip(seeds, grads, strict=True):
            kernels.copy(seed, grad)
            recorder.add_input(seed)
        outputs, sources = [results[i] for i in self._differentiable], self._sources(arguments)
        with recording(recorder):
            found = engine.grad(outputs, sources, list(map(wrap, seeds)), allow_unused=True)
        self._reached = [grad is not None for grad in found]
        if any(grad is not None and grad.is_sparse for grad in found):
            recorder.give_up("has a sparse gradient")
        arrays = [None if grad is None else grad.to_dense()._array for grad in found]
        for array in arrays:
            if array is not None:
                recorder.add_output(array)
        return [None if array is None else copy_of(array) for array in arrays]

    def _sources(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        return [tensor for tensor in arguments if tensor.requires_grad] + self._leaves

    def _joined(
        self, arrays: list[Array], arguments: Sequence[Tensor], run: "_Once"
    ) -> list[Tensor]:
        outlines = {i: (arrays[i].shape, arrays[i].dtype) for i in self._differentiable}
        parents = list(map(node_of, self._sources(arguments)))
        saved = run, [outlines], *self._needed
        fork = Fork("compile", parents, arrays[0], _backward, saved)
        return [fork.branch(x, i) if i in outlines else wrap(x) for i, x in enumerate(arrays)]


class _Once:
    """The backward pass reuses the memory of what forward saved, so it cannot run again."""

    def __init__(self, run: _Run) -> None:
        self._run: _Run | None = run

    def __call__(self, grads: list[Array]) -> Sequence[Array | None]:
        run, self._run = self._run, None
        if run is None:
            raise RuntimeError("compile: backward can pass through a compiled call only once")
        return run(grads)


def _backward(
    grads: dict[int, Tensor], _wanted: Wanted, run: _Once, outlines: list[Any], *_needed: Tensor
) -> Grads:
    if grad_mode.enabled:
        raise RuntimeError("compile: a compiled call has no second derivative; call the original")
    arrays = [
        grads[i]._array if i in grads else zeros(shape, dtype=BY_NUMPY[dtype])._array
        for i, (shape, dtype) in outlines[0].items()
    ]
    return [None if array is None else wrap(array) for array in run(arrays)]


def _leaves(
    recorder: StepRecorder, results: Sequence[Tensor], arguments: Sequence[Tensor]
) -> list[Tensor]:
    """Those from outside that the results depend on, other than through the arguments."""
    seen: set[Node | None] = {None, *map(node_of, arguments)}
    stack, leaves = list(map(node_of, results)), []
    while stack:
        if (node := stack.pop()) is None or node in seen:
            continue
        seen.add(node)
        if node.serial > recorder.first_node:
            stack += node.parents
        elif node.parents:
            recorder.give_up("uses a tensor that has a history, but is not an argument")
        elif node.hooks:
            recorder.give_up("uses a parameter that has a hook")
        elif node.keeper and (leaf := node.keeper()) is not None:
            leaves.append(leaf)
    if not leaves and not any(tensor.requires_grad for tensor in arguments):
        recorder.give_up("returns a tensor whose history starts within it")
    return leaves
