"""A method's arguments, for those that keep or pass on all of them."""

from typing import Any


def arguments_in(scope: dict[str, Any], *, but: str = "") -> dict[str, Any]:
    """From the `locals()` of a method that has set no other variable, in their order."""
    return {key: x for key, x in scope.items() if key not in ("self", "__class__", *but.split())}
