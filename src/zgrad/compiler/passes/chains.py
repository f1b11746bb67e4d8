"""Joining elementwise steps in a row into one pass over memory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import _native
from zgrad.backends.storage import Array, Shape
from zgrad.compiler.trace import NATIVE_FLOATS, Buffer, Route, Section, Step, View, count_uses

_MOST_LINKS = 32  # bounds the temporaries, which should stay in the nearest caches


@dataclass
class Chain:
    """Stands where a kernel would. Its arguments are the outputs, and then the inputs."""

    links: list[tuple[str, list[int]]]  # as csrc/bindings/kernels/chain.cpp takes them
    outputs: int
    temporaries: list[np.dtype[Any]]
    name: str = "elementwise_chain"

    def __call__(self, *args: Any) -> None:
        inputs, outputs = list(args[self.outputs :]), args[: self.outputs]
        _native.chain(self.links, inputs, outputs, self.temporaries)

    def flops(self, first: Array, *_: Any) -> int:
        return len(self.links) * first.size


class _Link(NamedTuple):
    step: Step
    map: str
    inputs: tuple[View | float, ...]
    outputs: tuple[View, ...]


def fuse_chains(sections: Sequence[Section]) -> None:
    uses = count_uses(sections)
    for section in sections:
        steps, group = [], _Group(uses)
        for step in section.steps:
            link = _as_link(step)
            if link is None or not group.accepts(link):
                steps += group.steps()
                group = _Group(uses)
            if link is None:
                steps.append(step)
            else:
                group.links.append(link)
        section.steps = steps + group.steps()


def _as_link(step: Step) -> _Link | None:
    name, args = step.name, step.args
    if not all(view.dtype in NATIVE_FLOATS and prod(view.shape) for view in step.views()):
        return None
    # By way of float32, a plain copy of bfloat16 would not keep a NaN's bits.
    if name == "copy" and any(view.dtype == np.float32 for view in args):
        return _Link(step, "same", args[1:], args[:1])
    if step.writes and name.removesuffix("_") in _native.maps:
        return _Link(step, name.removesuffix("_"), args, args[:1])
    if name in _native.maps:
        return _Link(step, name, args, tuple(filter(None, step.results)))
    return None


class _Group:
    def __init__(self, uses: Counter[Buffer]) -> None:
        self.links: list[_Link] = []
        self._uses = uses

    def accepts(self, link: _Link) -> bool:
        """Tiles run in any order, so each element that is written must belong to one tile alone."""
        if not self.links:
            return True
        first = self.links[0]
        if _shape(link) != _shape(first) or link.step.phase != first.step.phase:
            return False
        links = [*self.links, link]
        written = {view for each in links for view in each.outputs}
        views = {view for each in links for view in each.step.views()}
        if len(links) > _MOST_LINKS or any(_overlap(a, b) for a in written for b in views):
            return False
        inputs, outputs, _ = self._operands(links)
        return len(inputs) + len(outputs) <= _native.CHAIN_OPERANDS

    def steps(self) -> list[Step]:
        if len(self.links) < 2:
            return [link.step for link in self.links]
        inputs, outputs, temporaries = self._operands(self.links)
        if not outputs:  # nothing reads what it computes
            return []
        places = {x: place for place, x in enumerate([*inputs, *outputs, *temporaries])}
        links = [
            (link.map, [places[_told_apart(x)] for x in (*link.inputs, *link.outputs)])
            for link in self.links
        ]
        chain = Chain(links, len(outputs), [view.dtype for view in temporaries])
        args = *outputs, *(x if isinstance(x, View) else float.fromhex(x) for x in inputs)
        return [Step(chain, args, (), len(outputs), Route.NATIVE, self.links[0].step.phase)]

    def _operands(self, links: Sequence[_Link]) -> tuple[list[View | str], list[View], list[View]]:
        """What is only read, what is written for others, and what never leaves the chain."""
        inside = Counter(view.buffer for link in links for view in link.step.views())
        made = (view for link in links for view in filter(None, link.step.results))
        temporaries = [view for view in made if inside[view.buffer] == self._uses[view.buffer]]
        written = dict.fromkeys(view for link in links for view in link.outputs)
        read = dict.fromkeys(_told_apart(x) for link in links for x in link.inputs)
        outputs = [view for view in written if view not in temporaries]
        return [x for x in read if x not in written], outputs, temporaries


def _told_apart(operand: View | float) -> View | str:
    """As keys, numbers would confuse 0 with -0, and lose NaN."""
    return operand if isinstance(operand, View) else float(operand).hex()


def _shape(link: _Link) -> Shape:
    return link.outputs[0].shape


def _overlap(a: View, b: View) -> bool:
    """Whether they share an element without being the same."""
    if a.buffer is not b.buffer or a == b:
        return False
    try:
        return bool(np.shares_memory(a.meta_array(), b.meta_array(), max_work=1000))  # type: ignore[arg-type]
    except RuntimeError:  # too hard to tell
        return True
