"""Libraries that only some users need."""

import importlib
from typing import Any


def extra_library(extra: str, name: str) -> Any:
    """Import a module that comes with one of zgrad's extras."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, which zgrad's `{extra}` extra has: in zgrad's folder, run"
            f' pip install ".[{extra}]"',
            name=error.name,
        ) from None


def hf_library(name: str) -> Any:
    return extra_library("hf", name)
