"""A constructor's arguments, for the classes that keep all of them."""

from typing import Any


def arguments_in(scope: dict[str, Any], *, but: str = "") -> dict[str, Any]:
    """From the `locals()` of an `__init__` that has set no other variable, in their order."""
    return {name: scope[name] for name in scope if name not in ("self", "__class__", but)}
