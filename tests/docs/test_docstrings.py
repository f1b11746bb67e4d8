"""Whatever is public has a docstring."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

ARCHITECTURE = Path(__file__).parents[2] / "docs/architecture.md"


def public_modules():
    """Those that the manual lists, and any that one of them exports."""
    section = re.search(r"## What is public\n(.*?)\n## ", ARCHITECTURE.read_text(), re.DOTALL)
    waiting = list(map(importlib.import_module, re.findall(r"`(zgrad[\w.]*)`", section[1])))
    found = {}
    while waiting:
        module = waiting.pop()
        if found.setdefault(module.__name__, None) is None:
            found[module.__name__] = module
            waiting += filter(inspect.ismodule, exports(module).values())
    return found


def exports(module):
    return {name: getattr(module, name) for name in module.__all__}


def has_docstring(kind, name):
    """An override may rely on its base's docstring, and `forward` on its class's."""
    definitions = (base for base in kind.__mro__ if name in vars(base))
    return name == "forward" or any(getattr(base, name).__doc__ for base in definitions)


def undocumented(module):
    for name, value in exports(module).items():
        if (inspect.isroutine(value) or inspect.isclass(value)) and not value.__doc__:
            yield name
        if inspect.isclass(value):
            for method, _ in inspect.getmembers(value, inspect.isroutine):
                if not method.startswith("_") and not has_docstring(value, method):
                    yield f"{name}.{method}"


MODULES = public_modules()


@pytest.mark.parametrize("name", sorted(MODULES))
def test_functions_classes_and_methods_have_docstrings(name):
    assert list(undocumented(MODULES[name])) == []
