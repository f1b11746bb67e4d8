"""The places where Python keeps a value, and how a guard reads and rewinds each."""

import gc
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from zgrad.compiler.watching.guards import Guards

MISSING: Any = object()  # what is read where there is nothing


def guard_variable(
    guards: Guards, where: str, owner: Any, table: Mapping[str, Any], name: str
) -> Any:
    """An entry of `owner`'s table, or else a slot of it or a cell's content. Returns the value."""
    read: Callable[..., Any]
    if isinstance(owner, CellType):
        read, args, name = _content, (owner,), "cell_contents"
    elif name in table or owner is table:
        read, args = (dict if isinstance(table, dict) else type(table)).get, (table, name, MISSING)  # type: ignore[assignment]
    else:
        read, args = getattr, (owner, name, MISSING)  # type: ignore[assignment]
    put = partial(_put_entry, table) if read is dict.get else partial(_put_attribute, owner)
    guards.add_rewind(partial(read, *args), partial(put, name))
    if read is _content and _content(owner) is not MISSING:
        return guards.add(where, getattr, owner, name, MISSING)  # which is quicker
    return guards.add(where, read, *args)


def guard_container(guards: Guards, where: str, container: Any, views: list[Any]) -> None:
    guards.add_items(where, *views)
    if type(container) in (dict, list, deque):
        guards.add_rewind(container.copy, partial(_refill, container))


def guard_array(guards: Guards, where: str, array: Any) -> None:
    guards.expect(True, where, _has_state, array, _state_of(array))


def guard_cache(guards: Guards, where: str, function: Any) -> list[Any]:
    """For `functools.lru_cache`. Returns all that it holds: its function, keys and results."""
    held = gc.get_referents(function)
    guards.expect(True, where, _holds_the_same, function, set(map(id, held)), held)
    return held


def _holds_the_same(function: Any, ids: set[int], _held: list[Any]) -> bool:
    return set(map(id, gc.get_referents(function))) == ids


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return MISSING


def _put_entry(table: Any, key: str, value: Any) -> None:
    if value is MISSING:
        del table[key]
    else:
        table[key] = value


def _put_attribute(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(items)


def _state_of(array: Any) -> tuple[Any, ...]:
    values = np.asarray(array)
    return values.shape, values.dtype, values.tobytes()


def _has_state(array: Any, state: tuple[Any, ...]) -> bool:
    return _state_of(array) == state
