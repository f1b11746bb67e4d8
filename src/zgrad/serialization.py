"""Saving and loading, and the classes that a loaded file may use."""

from zgrad.formats.state import load, save
from zgrad.formats.unpickling import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)

__all__ = [
    "add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save",
]  # fmt: skip
