"""What is public, and what the docstring of such a name may lack."""

import doctest
import importlib
import inspect
import re
from pathlib import Path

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


def members(kind):
    """The public methods and properties of a class, but for those of Python's own bases."""
    names = {
        name for base in kind.__mro__ if base.__module__.startswith("zgrad") for name in vars(base)
    }
    found = {name: getattr(kind, name, None) for name in sorted(names) if not name.startswith("_")}
    return {
        name: value
        for name, value in found.items()
        if inspect.isfunction(value) or inspect.ismethod(value) or isinstance(value, property)
    }


def public_names():
    """Every public function, class, method and property, by its dotted path."""
    for module_name, module in sorted(MODULES.items()):
        for name, value in exports(module).items():
            if inspect.isroutine(value) or inspect.isclass(value):
                yield f"{module_name}.{name}", value
            if inspect.isclass(value):
                for member_name, member in members(value).items():
                    yield f"{module_name}.{name}.{member_name}", member


def examples(value):
    return doctest.DocTestParser().get_examples(value.__doc__ or "")


def arguments(value):
    if isinstance(value, property) or (inspect.isclass(value) and issubclass(value, Exception)):
        return []
    return [name for name in inspect.signature(value).parameters if name != "self"]


def described(value):
    """The names under `Args:` and, since a record's arguments are its fields, `Attributes:`."""
    text = inspect.cleandoc(value.__doc__ or "")
    sections = re.findall(r"^(?:Args|Attributes):\n((?: +.+\n?)+)", text, re.MULTILINE)
    return re.findall(r"^ {4}\**(\w+): +\S", "".join(sections), re.MULTILINE)


def gaps(value):
    """What a user would miss in its docstring."""
    missing = [f"the argument {name}" for name in arguments(value) if name not in described(value)]
    return missing if examples(value) else [*missing, "an example"]


MODULES = public_modules()
NAMES = dict(public_names())
