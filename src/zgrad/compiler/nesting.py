"""A function's arguments and results, which may be nested in lists, tuples and dicts."""

import operator
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

_DICTS = (dict, OrderedDict)


def _is_sequence(value: object) -> bool:
    return type(value) in (list, tuple) or (isinstance(value, tuple) and hasattr(value, "_make"))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The same nest, with `change` applied to each thing in it in turn."""
    if _is_sequence(value):
        make = getattr(value, "_make", type(value))
        return make([mapped(item, change) for item in value])
    if type(value) in _DICTS:
        return type(value)((key, mapped(item, change)) for key, item in value.items())
    if hasattr(type(value), "_with_tensors"):  # one of our own classes of results
        return value._with_tensors(change)
    return change(value)


def swapped(value: Any, others: dict[int, Any]) -> Any:
    """The nest with `others` in place of the things whose ids they have.

    Its lists and dicts are changed in place, so that they stay the caller's own.
    """
    if type(value) is list or type(value) in _DICTS:
        for key, item in list(enumerate(value) if type(value) is list else value.items()):
            value[key] = swapped(item, others)
    elif _is_sequence(value):
        items = [swapped(item, others) for item in value]
        if not all(map(operator.is_, items, value)):
            return getattr(value, "_make", tuple)(items)
    return others.get(id(value), value)


def flattened(value: Any, found: list[Any]) -> Hashable:
    """Append each thing in the nest to `found`, and return the nest's form."""
    if _is_sequence(value):
        return type(value), *[flattened(item, found) for item in value]
    if type(value) in _DICTS:
        return tuple(value), *[flattened(item, found) for item in value.values()]
    found.append(value)
    return None
