"""One recorded call of a function, and its replay with other tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from zgrad.backends import kernels
from zgrad.backends.storage import Array, empty_like, storage_of
from zgrad.compiler import program
from zgrad.compiler.nesting import mapped
from zgrad.compiler.passes.arena import Planner
from zgrad.compiler.passes.chains import fuse_chains
from zgrad.compiler.passes.epilogues import fuse_epilogues
from zgrad.compiler.program import Part
from zgrad.compiler.recorder import StepRecorder
from zgrad.compiler.trace import View
from zgrad.compiler.workspace import Loan, Workspace
from zgrad.core.tensor import Tensor, node_of, wrap

RESULT = object()  # marks a tensor's place among what the function returns


def layout_of(tensor: Tensor | None) -> tuple[Any, ...] | None:
    if tensor is None or tensor.is_sparse:
        return None if tensor is None else ()
    array = tensor._array
    return array.shape, array.strides, array.dtype, node_of(tensor) is not None


def copy_of(array: Array) -> Array:
    kernels.copy(copy := empty_like(array, array.dtype), array)
    return copy


class GradEffect(NamedTuple):
    """What the step does with one tensor's `.grad`."""

    owner: Tensor
    reads: bool
    incoming: tuple[Any, ...] | None  # the layout of the gradient that it reads, if there is one
    # What it leaves: None; that same gradient; a tensor from outside; or one of the outputs.
    keeps: bool
    outgoing: Tensor | int | None


class Recording:
    """The first section's inputs are the arguments, then the gradients that the step reads.

    Its outputs are the results, then the gradients that it leaves, then the inputs that it changes.
    """

    @classmethod
    def of(
        cls, recorder: StepRecorder, template: Any, results: Sequence[Tensor]
    ) -> "Recording | None":
        """`template` is what the function returned, with RESULT for each tensor."""
        for result in results:
            recorder.add_output(result._array)
        effects = _grad_effects(recorder)
        return None if recorder.refusal else cls(recorder, template, len(results), effects)

    def __init__(
        self, recorder: StepRecorder, template: Any, results: int, effects: list[GradEffect]
    ) -> None:
        self._template, self._sections, self.guards = template, recorder.sections, recorder.guards
        self._moved_grads = recorder.moved_grads
        self._result_count, self._effects = results, effects
        self._reads = [effect for effect in effects if effect.reads]
        self.reads_gradients = bool(self._reads)
        first = self._sections[0]
        # Each changed input's place among the inputs, and among the outputs.
        changed = [place for place, view in enumerate(first.inputs) if view.buffer.written]
        self._changed = {place: len(first.outputs) + i for i, place in enumerate(changed)}
        first.outputs += [first.inputs[place] for place in changed]
        self._fixed = recorder.fixed
        # What the first section does with the tensors that outlive it.
        self.only_read = [storage for storage, x in self._fixed.items() if not x.written]
        self.written = {storage: array for storage, (array, _) in recorder.overwritten.items()}
        self._overwrites = self._fixed.keys() - self.only_read
        self.writes = {x: x.version - first for x, first in recorder.first_versions.items()}
        self._replaced = [effect.owner for effect in effects if not effect.keeps]
        self.grad_owners = [effect.owner for effect in effects]
        self._planner: Planner | None = None

    def read_by_backward(self) -> list[Array]:
        """What must not change between a forward pass and its backward."""
        buffers = {view.buffer for step in self._sections[1].steps for view in step.operands}
        return [buffer.fixed for buffer in buffers if buffer.fixed is not None]

    @property
    def gradients_left(self) -> list[View]:
        outputs = self._sections[0].outputs
        return [outputs[e.outgoing] for e in self._effects if isinstance(e.outgoing, int)]

    @property
    def is_outdated(self) -> bool:
        """Whether it can never apply again."""
        return self.guards.have_moved()

    def applies(self, arguments: Sequence[Tensor]) -> bool:
        if not self.guards.hold():
            return False
        if self._reads and any(layout_of(e.owner._grad) != e.incoming for e in self._reads):
            return False
        # Inputs are copied, so a write must not reach one through any other tensor.
        storages = [storage_of(array) for array in self._inputs(arguments)]
        if not self._overwrites.isdisjoint(storages):
            return False
        return not self._changed or not any(
            storages[place] in self._fixed or storages.count(storages[place]) > 1
            for place in self._changed
        )

    def replay(self, arguments: Sequence[Tensor], workspace: Workspace) -> list[Array]:
        """Run the first section, and return a copy of each result."""
        inputs = self._inputs(arguments)
        for owner in self._replaced:
            owner._grad = None
        workspace.call_in_loans()
        parts, loans = self._built(workspace)
        parts[0].run(inputs)
        outputs = parts[0].outputs
        for place, output in self._changed.items():
            kernels.copy(inputs[place], outputs[output])
        workspace.lend(loans.values())
        for owner, _, _, _, outgoing in self._effects:
            if isinstance(outgoing, int):
                owner._grad = wrap(loans[outgoing].array)
            elif outgoing is not None:
                owner._grad = outgoing
        for latest, owners in self._moved_grads:
            for owner, grad in latest.items():
                if id(owner) in owners:
                    owner._grad = grad
        return list(map(copy_of, outputs[: self._result_count]))

    def replay_backward(self, grads: Sequence[Array], workspace: Workspace) -> list[Array]:
        (_, part), _ = self._built(workspace)
        part.run(grads)
        return list(map(copy_of, part.outputs))

    def nested(self, results: Sequence[Tensor]) -> Any:
        """The results, arranged as the function returns them."""
        if self._template is RESULT:
            return results[0]
        remaining = iter(results)
        return mapped(self._template, lambda item: next(remaining) if item is RESULT else item)

    def _built(self, workspace: Workspace) -> tuple[list[Part], dict[int, Loan]]:
        """Not before the first replay, since a shape may never come again."""
        if (built := workspace.programs.get(self)) is None:
            if self._planner is None:
                fuse_epilogues(self._sections)
                fuse_chains(self._sections)
                self._planner = program.plan(self._sections)
            workspace.reserve(self._planner.size)
            parts = program.build(self._sections, self._planner, workspace.arena)
            places = (e.outgoing for e in self._effects if isinstance(e.outgoing, int))
            built = workspace.programs[self] = parts, {i: Loan(parts[0].outputs[i]) for i in places}
        return built

    def _inputs(self, arguments: Sequence[Tensor]) -> list[Array]:
        grads = [e.owner._grad for e in self._reads if e.incoming] if self._reads else ()
        return [tensor._array for tensor in (*arguments, *grads) if tensor is not None]


def _grad_effects(recorder: StepRecorder) -> list[GradEffect]:
    effects = []
    for reference, reads, incoming in recorder.touched.values():
        if (owner := reference()) is None:
            continue
        grad = owner._grad
        outgoing: Tensor | int | None = None
        keeps = grad is incoming and reads
        if grad is not None and not keeps:
            if grad.is_sparse or grad.requires_grad or grad.is_complex():
                recorder.give_up("leaves a gradient that is sparse, complex or has a history")
            elif recorder.is_fixed(grad._array):
                outgoing = grad
            else:
                outgoing = len(recorder.sections[0].outputs)
                recorder.add_output(grad._array)
        effects.append(GradEffect(owner, reads, layout_of(incoming), keeps, outgoing))
    return effects
