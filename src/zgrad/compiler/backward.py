"""A compiled call whose results need gradients is one node of the tape, whose rule replays too."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from zgrad.autograd import engine
from zgrad.backends import kernels
from zgrad.backends.storage import Array, empty
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.replay import Recording, copy_of
from zgrad.compiler.rerun import Rerun
from zgrad.compiler.trace import Section
from zgrad.compiler.workspace import Workspace
from zgrad.core.grad_mode import grad_mode
from zgrad.core.node import Node
from zgrad.core.tape import Fork, Grads, OpNode, Wanted
from zgrad.core.tensor import Tensor, node_of, wrap

Seeds = dict[int, Tensor]  # the gradients of the results that backward has reached, by place
# Gives a gradient or None for each source, or else says why it cannot.
_Replay = Callable[[Seeds], Grads | str]


class Backward:
    """The sources of gradients are the arguments that require grad, and then the leaves."""

    def __init__(
        self, leaves: list[Tensor], places: set[int], saves: bool, demote: Callable[[str], None]
    ) -> None:
        self.leaves, self.demote = leaves, demote
        self.places = places  # of the results that require grad
        self.saves = saves  # whether it has saved tensors, which an eager backward would free
        self._seeded: list[int] = []  # the places from which the recorded backward starts
        self._reached: list[bool] = []  # for each source
        self._needed: list[Tensor] = []
        self._runs_python = False

    @classmethod
    def if_needed(
        cls,
        recorder: StepRecorder,
        results: Sequence[Tensor],
        arguments: Sequence[Tensor],
        demote: Callable[[str], None],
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
        if any(not node.parents and node.serial > recorder.first_node for node in nodes):
            recorder.give_up("returns a tensor whose history starts within it")
        if recorder.spent_nodes:
            recorder.give_up("runs backward, and returns a tensor that needs another")
        if recorder.has_host_steps or any(x.reads for x in recorder.touched.values()):
            recorder.give_up(
                "uses gradients or a scheduler, and returns a tensor that needs backward"
            )
        if any(x.is_complex() for x in (*sources, *(results[place] for place in histories))):
            recorder.give_up("has complex gradients")
        saves = any(isinstance(node, OpNode) and node.stamps for node in nodes)
        return cls(leaves, set(histories), saves, demote)

    def recorded(
        self,
        recorder: StepRecorder,
        made: Recording,
        inner: tuple[list[Tensor], list[Tensor]],
        rerun: Rerun,
        conclude: Callable[[], None],
    ) -> list[Tensor]:
        """The first call's results. `inner` has those that the function gave, and its arguments."""

        def record(seeds: Seeds) -> Grads:
            found = self._record(recorder, seeds, *inner)
            for tensors in inner:
                tensors.clear()
            self._needed = list(map(wrap, made.read_by_backward()))
            conclude()
            return found

        return self._joined([copy_of(x._array) for x in inner[0]], record, rerun)

    def replayed(
        self, made: Recording, results: list[Array], rerun: Rerun, workspace: Workspace
    ) -> list[Tensor]:
        def replay(seeds: Seeds) -> Grads | str:
            if sorted(seeds) != self._seeded:
                return "has results that only some backward passes reach"
            if self._runs_python and (where := made.guards.changed()):
                return f"has a backward pass that may read {where}, which changed after forward"
            found = iter(made.replay_backward([seeds[i]._array for i in self._seeded], workspace))
            return [wrap(next(found)) if reached else None for reached in self._reached]

        workspace.hold_for(replay)
        return self._joined(results, replay, rerun)

    def gradients(self, seeds: Seeds, results: list[Tensor], arguments: list[Tensor]) -> Grads:
        """By the tape of a call that ran eagerly."""
        sources = [tensor for tensor in arguments if tensor.requires_grad] + self.leaves
        if not (live := [tensor for tensor in sources if tensor.requires_grad]):
            return [None] * len(sources)
        outputs, grads = [results[place] for place in seeds], list(seeds.values())
        with _cut_off(arguments):
            computed = engine.grad(outputs, live, grads, True, grad_mode.enabled, allow_unused=True)
        found = iter(computed)
        return [next(found) if tensor.requires_grad else None for tensor in sources]

    def _record(
        self, recorder: StepRecorder, seeds: Seeds, results: list[Tensor], arguments: list[Tensor]
    ) -> Grads:
        recorder.sections.append(Section())
        self._seeded, inputs = sorted(seeds), {}
        for place in self._seeded:
            seed = seeds[place]._array
            kernels.copy(own := empty(seed.shape, seed.dtype), seed)
            recorder.add_input(own)
            inputs[place] = wrap(own)
        recorder.watcher.has_followed = False
        found: Grads = recorder.observe(partial(self.gradients, inputs, results, arguments))
        self._runs_python = recorder.watcher.has_followed
        if self._runs_python or not all(leaf.requires_grad for leaf in self.leaves):
            recorder.review()
        self._reached = [grad is not None for grad in found]
        if any(grad is not None and grad.is_sparse for grad in found):
            recorder.give_up("has a sparse gradient")
            return found
        for grad in found:
            if grad is not None:
                recorder.add_output(grad._array)
        return [None if grad is None else wrap(copy_of(grad._array)) for grad in found]

    def _joined(self, arrays: list[Array], replay: _Replay, rerun: Rerun) -> list[Tensor]:
        parents = [*rerun.parents, *map(node_of, self.leaves)]
        saved = _Passes(self, replay, rerun), *self._needed
        fork = _CompiledCall("compile", parents, arrays[0], _rule, saved)
        return [fork.branch(x, i) if i in self.places else wrap(x) for i, x in enumerate(arrays)]


class _Passes:
    """The backward passes through one call.

    Only one can be replayed, since it reuses the memory of what forward saved.
    """

    def __init__(self, backward: Backward, replay: _Replay, rerun: Rerun) -> None:
        self._backward, self._rerun = backward, rerun
        self._replay: _Replay | None = replay
        self._latest: set[int] = set()  # the places that the last pass started from
        self._spent: set[int] = set()  # and those of the passes that did not retain the graph

    def run(self, seeds: Seeds) -> Grads:
        if not self._spent.isdisjoint(seeds):
            raise RuntimeError(
                "compile: backward ran a second time, but the first freed the saved tensors;"
                " pass retain_graph=True to the first"
            )
        self._latest = set(seeds)
        outcome: Grads | str = "is differentiated twice"
        if not grad_mode.enabled:
            replay, self._replay = self._replay, None
            outcome = replay(seeds) if replay else "has more than one backward pass for a call"
        if not isinstance(outcome, str):
            return outcome
        self._backward.demote(outcome)
        with self._rerun() as (results, arguments):
            return self._backward.gradients(seeds, results, arguments)

    def release(self) -> bool:
        """Whether no other pass can follow."""
        self._spent |= self._latest if self._backward.saves else set()
        return self._spent == self._backward.places


class _CompiledCall(Fork):
    __slots__ = ()

    def release(self) -> None:
        if self.saved is not None and self.saved[0].release():
            self.saved, self.stamps = None, []


def _rule(seeds: Seeds, _wanted: Wanted, passes: _Passes, *_needed: Tensor) -> Grads:
    return passes.run(seeds)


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
