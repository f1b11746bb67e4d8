"""Makes `torch` a second name of zgrad, and of each of its modules."""

import importlib
import importlib.abc
import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from zgrad.compat.version import AS_TORCH

# Worker processes inherit the module search path, and so find this folder's `torch` first.
_PATH = str(Path(__file__).with_name("path"))


def install_as_torch() -> None:
    """Make `import torch` give zgrad from now on, here and in the processes that this one starts.

    Submodules follow, so `torch.nn` is `zgrad.nn`. It says so once, on standard error. Call it
    before anything imports PyTorch. `zgrad run SCRIPT` does so for a whole script.

    Example:
        >>> import subprocess, sys
        >>> code = "import zgrad; zgrad.install_as_torch(); import torch; print(torch.nn.__name__)"
        >>> subprocess.run([sys.executable, "-c", code], capture_output=True).stdout.split()
        [b'zgrad.nn']
    """
    zgrad = sys.modules["zgrad"]
    if sys.modules.get("torch") is zgrad:
        return
    if sys.modules.get("torch") is not None:
        raise RuntimeError("install_as_torch: PyTorch is imported already; call this before that")
    inherited = os.environ.get("PYTHONPATH", "")
    if _PATH not in inherited.split(os.pathsep):  # or else the parent process has said it
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_PATH, inherited]))
        print(f"zgrad: `torch` now means zgrad {zgrad.__version__}", file=sys.stderr)
    if _PATH not in sys.path:
        sys.path.insert(0, _PATH)
    redirect()


def redirect() -> None:
    sys.modules["torch"] = sys.modules["zgrad"]
    vars(sys.modules["zgrad"]).update(__version__=AS_TORCH, _assert=_assert)
    sys.meta_path.insert(0, _Importer())
    _explain_all()


def _assert(condition: object, message: str) -> None:
    """Private in PyTorch, but its vision models call it."""
    if not condition:
        raise AssertionError(message)


def lacks(name: str) -> str:
    return f"zgrad lacks torch{name.removeprefix('zgrad')}, and `torch` means zgrad here"


class _Importer(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith("torch."):
            return None
        own = "zgrad" + name.removeprefix("torch")
        if own not in sys.modules and importlib.util.find_spec(own) is None:
            raise ModuleNotFoundError(lacks(own), name=name)
        return ModuleSpec(name, self, loader_state=own)

    def exec_module(self, module: Any) -> None:
        """An import gives whatever `sys.modules` then holds, so no module is loaded twice."""
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.loader_state)
        _explain_all()


def _explain_all() -> None:
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "zgrad" and "__all__" in vars(module):
            _explain(module)


def _explain(module: ModuleType) -> None:
    """Have a public module say that zgrad lacks a name, where Python would only miss it."""
    lazy = vars(module).get("__getattr__")
    if lazy is not None and lazy.__module__ == __name__:
        return

    def missing(name: str) -> Any:
        try:
            value = lazy(name) if lazy else vars(module)[name]
        except (AttributeError, KeyError):
            if name in module.__all__:  # its import has failed
                raise
            raise AttributeError(lacks(f"{module.__name__}.{name}")) from None
        _explain_all()
        return vars(module).setdefault(name, value)

    vars(module)["__getattr__"] = missing
