"""Lets code that is marked for TorchScript run as the Python that it is."""

from typing import TypeVar

__all__ = ["annotate", "export", "ignore", "is_scripting", "is_tracing", "script", "unused"]

T = TypeVar("T")


def script(obj: T) -> T:
    """The function or the module itself. `zgrad.compile` is the way to make it faster."""
    return obj


export = ignore = unused = _overload_method = script


def annotate(_type: object, value: T, /) -> T:
    """The value itself."""
    return value


def is_scripting() -> bool:
    """Always false."""
    return False


is_tracing = is_scripting
