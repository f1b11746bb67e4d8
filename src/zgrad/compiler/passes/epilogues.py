"""Folding an elementwise step into the kernel that makes its operand, or that takes its result."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from zgrad.backends import kernels
from zgrad.compiler.trace import NATIVE_FLOATS, Buffer, Route, Section, Step, View, count_uses
from zgrad.ops.nn.activations import RULES

_RECTIFY_ON_REQUEST = ("batch_norm", "convolution")  # their last argument asks for it


def fuse_epilogues(sections: Sequence[Section]) -> None:
    uses = count_uses(sections)
    for section in sections:
        fuser = _Fuser(uses)
        for step in section.steps:
            fuser.add(step)
        section.steps = [step for step in fuser.steps if step is not None]


class _Fuser:
    def __init__(self, uses: Counter[Buffer]) -> None:
        self.steps: list[Step | None] = []
        self._uses = uses
        self._makers: dict[Buffer, int] = {}  # of the native kernels' float results
        self._last_writes: dict[Buffer, int] = {}

    def add(self, step: Step) -> None:
        """Append it, or what is left of it after fusing."""
        dtypes = {view.dtype for view in step.views()}
        is_plain = bool(step.name) and dtypes <= NATIVE_FLOATS
        rest: Step | None = step
        if is_plain and step.name in RULES:
            rest = self._activate_early(step)
        elif step.name in ("add", "add_") and dtypes == {np.dtype(np.float32)}:
            rest = self._add_in_product(step)  # in bfloat16, this would skip a rounding
        elif is_plain and step.name == "batch_norm_backward":
            rest = self._mask_late(step)
        self._last_writes.update((x.buffer, len(self.steps)) for x in step.args[: step.writes])
        if is_plain and rest is not None:
            self._makers.update((x.buffer, len(self.steps)) for x in filter(None, rest.results))
        self.steps.append(rest)

    def _maker(self, operand: object, *names: str) -> tuple[int, Step] | None:
        """The step that made all of `operand`, if it has one of the names, and its place."""
        if not isinstance(operand, View) or not operand.fills_buffer:
            return None
        place = self._makers.get(operand.buffer)
        if place is None or operand.buffer in self._last_writes:
            return None
        step = self.steps[place]
        return (place, step) if step is not None and step.name in names else None

    def _movable_maker(self, operand: object, *names: str) -> tuple[int, Step] | None:
        """Likewise, if nothing else reads its result, and it would give the same result now."""
        found = self._maker(operand, *names)
        if found is None or not isinstance(operand, View) or self._uses[operand.buffer] > 2:
            return None
        place, step = found
        changed = (self._last_writes.get(view.buffer, -1) > place for view in step.operands)
        return None if any(changed) else found

    def _activate_early(self, step: Step) -> Step | None:
        (x,), (y,) = step.args, step.results
        rectifies = step.name == "relu" and self._uses[x.buffer] == 2
        found = self._maker(x, "linear", *(_RECTIFY_ON_REQUEST if rectifies else ()))
        if found is None or y is None or not _lie_alike(x, y):
            return step
        maker = found[1]
        made, *others = maker.results
        if made is None or made.buffer is not x.buffer:
            return step
        activated = made._replace(buffer=y.buffer)
        if maker.name == "linear":
            maker.function, maker.args = kernels.linear_activation, (*maker.args, step.name)
            maker.results = activated, made
        else:
            maker.args, maker.results = (*maker.args[:-1], True), (activated, *others)
        return None

    def _mask_late(self, step: Step) -> Step:
        grad, x, weight, stats, rectified, *options = step.args
        found = self._movable_maker(grad, "relu_backward")
        if found is None or rectified is not None or found[1].results != (grad,):
            return step
        unmasked, rectified = found[1].args
        if not unmasked.shape == rectified.shape == grad.shape:
            return step
        self.steps[found[0]] = None
        return replace(step, args=(unmasked, x, weight, stats, rectified, *options))

    def _add_in_product(self, step: Step) -> Step:
        """A sum, or the gradient that it accumulates, starts the product off in place of zeros."""
        in_place = step.name == "add_"
        for addend, operand in (step.args,) if in_place else (step.args, step.args[::-1]):
            found = self._movable_maker(operand, "grad_matmul" if in_place else "linear")
            if not (found and isinstance(addend, View) and _lie_alike(addend, operand)):
                continue
            fuse = self._accumulated if in_place else partial(self._with_addend, step)
            if fused := fuse(*found, addend, operand):
                return fused
        return step

    def _with_addend(
        self, step: Step, place: int, maker: Step, addend: View, x: View
    ) -> Step | None:
        (made,), (total,) = maker.results, step.results
        if maker.args[2] is not None or made is None or total is None or not _lie_alike(x, total):
            return None
        self.steps[place] = None
        args = *maker.args[:2], made._replace(buffer=addend.buffer, offset=addend.offset)
        return replace(maker, args=args, results=(made._replace(buffer=total.buffer),))

    def _accumulated(self, place: int, maker: Step, total: View, x: View) -> Step | None:
        grad, a, b, *wanted = maker.args
        which = [made and made.buffer for made in maker.results].index(x.buffer)
        made = maker.results[which]
        if made is None or any(len(view.shape) != 2 for view in maker.operands):
            return None
        if any(view.buffer is total.buffer for view in maker.operands):
            return None
        left, right = (_transposed(a), grad) if which else (grad, _transposed(b))
        target = made._replace(buffer=total.buffer, offset=total.offset)
        if target.strides[0] < target.strides[1]:
            target, left, right = _transposed(target), _transposed(right), _transposed(left)
        wanted[which] = False
        results = tuple(None if each is made else each for each in maker.results)
        other = replace(maker, args=(grad, a, b, *wanted), results=results)
        self.steps[place] = other if any(wanted) else None
        return Step(kernels.add_matmul_, (target, left, right), (), 1, Route.NATIVE, maker.phase)


def _lie_alike(a: View, b: View) -> bool:
    return a.shape == b.shape and a.strides == b.strides


def _transposed(matrix: View) -> View:
    return matrix._replace(shape=matrix.shape[::-1], strides=matrix.strides[::-1])
