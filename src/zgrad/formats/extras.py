"""Libraries that only some users need."""

import importlib
from typing import Any


def hf_library(name: str) -> Any:
    """Import a module of the `hf` extra."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, which zgrad's `hf` extra has: in zgrad's folder, run"
            ' pip install ".[hf]"',
            name=error.name,
        ) from None
