"""Which tensors a step could tell from their stand-ins, by `is`, by `id` or as a dict's keys."""

from collections import deque
from collections.abc import Iterable
from operator import is_
from typing import Any
from weakref import WeakValueDictionary

from zgrad.compiler.watching import kinds
from zgrad.compiler.watching.guards import Guards
from zgrad.compiler.watching.reach import Reach
from zgrad.core.tensor import Tensor


class Known:
    """The tensors that a function's code can get at other than as arguments."""

    def __init__(self) -> None:
        self.tensors = WeakValueDictionary[int, Tensor]()  # by their ids
        self.has_all = False

    def survey(self, roots: Iterable[Any]) -> None:
        seen = _explored(roots, Guards()).seen
        self.tensors.update({key: x for key, x in seen.items() if type(x) is Tensor})
        self.has_all |= any(id(each) in seen for each in kinds.IDENTIFYING)


def replace_kept(roots: Iterable[Any], others: dict[int, Any]) -> None:
    """Wherever a step has stored one of the things whose ids `others` has, store that instead."""

    def change(value: Any) -> Any:
        if isinstance(value, tuple) and not all(map(is_, items := [*map(change, value)], value)):
            return tuple.__new__(type(value), items)
        return others.get(id(value), value)

    reach = _explored(roots, guards := Guards())
    guards.rebind(change)
    for box in map(reach.seen.get, reach.containers):
        if isinstance(box, dict | list | deque | set):
            old = tuple(box.items() if isinstance(box, dict) else box)
            if (new := change(old)) is not old:
                box.clear()
                if isinstance(box, dict):
                    for key, value in new:
                        box[key] = value
                else:
                    (box.update if isinstance(box, set) else box.extend)(new)


def _explored(roots: Iterable[Any], guards: Guards) -> Reach:
    reach = Reach(guards, is_exhaustive=True)
    for root in roots:
        reach.visit("", root)
    reach.explore()
    return reach
