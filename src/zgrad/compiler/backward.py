"""A compiled call whose results need gradients is one node of the tape, whose rule replays too."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from zgrad.autograd import engine
from zgrad.autograd.grad_mode import grad_mode
from zgrad.autograd.node import Node
from zgrad.autograd.ops.creation import zeros
from zgrad.autograd.tape import Fork, Grads, OpNode, Wanted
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

    def __init__(self, leaves: list[Tensor], feeds: dict[int, list[bool]]) -> None:
        self._leaves = leaves
        self._feeds = feeds  # for each result that requires grad, the sources that it depends on
        self._reached: list[bool] = []  # for each source
        self._needed: list[Tensor] = []

    @classmethod
    def if_needed(
        cls, recorder: StepRecorder, results: Sequence[Tensor], arguments: Sequence[Tensor]
    ) -> "Backward | None":
        """Results whose history the function's own backward has used up need none."""
        stops = set(map(node_of, arguments))
        histories = {
            place: history
            for place, result in enumerate(results)
            if (node := node_of(result)) is not None and node.serial not in recorder.spent_nodes
            if not any(map(_is_freed, history := _history(node, stops, recorder.first_node)))
        }
        if not histories:
            return None
        nodes = sorted(set[Node]().union(*histories.values()) - stops, key=lambda x: x.serial)
        leaves = _leaves([node for node in nodes if node.serial < recorder.first_node], recorder)
        sources = [tensor for tensor in arguments if tensor.requires_grad] + leaves
        if not sources:
            recorder.give_up("returns a tensor whose history starts within it")
        if recorder.spent_nodes:
            recorder.give_up("runs backward, and returns a tensor that needs another")
        if any(x.is_complex() for x in (*sources, *(results[place] for place in histories))):
            recorder.give_up("has complex gradients")
        feeds = {place: [node_of(x) in seen for x in sources] for place, seen in histories.items()}
        return cls(leaves, feeds)

    def recorded(
        self,
        recorder: StepRecorder,
        made: Recording,
        inner: tuple[list[Tensor], list[Tensor]],
        arguments: Sequence[Tensor],
        conclude: Callable[[], None],
    ) -> list[Tensor]:
        """The first call's results. `inner` has those that the function gave, and its arguments."""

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
        outputs, sources = [results[i] for i in self._feeds], self._sources(arguments)
        # The graph is retained in case the function has kept a tensor that leads into it.
        with recording(recorder), _cut_off(arguments):
            found = engine.grad(outputs, sources, list(map(wrap, seeds)), True, allow_unused=True)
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
        outlines = {i: (arrays[i].shape, arrays[i].dtype) for i in self._feeds}
        parents = list(map(node_of, self._sources(arguments)))
        saved = run, outlines, self._feeds, *self._needed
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
    grads: dict[int, Tensor],
    _wanted: Wanted,
    run: _Once,
    outlines: dict[int, Any],
    feeds: dict[int, list[bool]],
    *_needed: Tensor,
) -> Grads:
    if grad_mode.enabled:
        raise RuntimeError("compile: a compiled call has no second derivative; call the original")
    arrays = [
        grads[i]._array if i in grads else zeros(shape, dtype=BY_NUMPY[dtype])._array
        for i, (shape, dtype) in outlines.items()
    ]
    used = map(any, zip(*(feeds[i] for i in grads), strict=True))
    pairs = zip(run(arrays), used, strict=True)
    return [wrap(array) if array is not None and counts else None for array, counts in pairs]


@contextmanager
def _cut_off(arguments: Sequence[Tensor]) -> Iterator[None]:
    """Make leaves of them, since the outer backward pass takes over there."""
    parents = {node: node.parents for node in map(node_of, arguments) if node is not None}
    for node in parents:
        node.parents = ()
    try:
        yield
    finally:
        for node, own in parents.items():
            node.parents = own


def _history(start: Node, stops: Collection[Node | None], first: int) -> set[Node]:
    """The nodes that it depends on, as far as `stops` and those from before the serial `first`."""
    seen: set[Node] = set()
    stack: list[Node | None] = [start]
    while stack:
        if (node := stack.pop()) is not None and node not in seen:
            seen.add(node)
            if node.serial > first and node not in stops:
                stack += node.parents
    return seen


def _is_freed(node: Node) -> bool:
    return isinstance(node, OpNode) and node.saved is None


def _leaves(outside: Sequence[Node], recorder: StepRecorder) -> list[Tensor]:
    if any(node.parents for node in outside):
        recorder.give_up("uses a tensor that has a history, but is not an argument")
    if any(node.hooks for node in outside):
        recorder.give_up("uses a parameter that has a hook")
    keepers = (node.keeper() for node in outside if node.keeper)
    return [tensor for tensor in keepers if tensor is not None]
