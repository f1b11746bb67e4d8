"""Loads the parts of torchvision that are plain Python: datasets, transforms and classifiers.

Its own `__init__` cannot run, because it registers compiled ops with PyTorch.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from tqdm import tqdm

_PARTS = ("datasets", "models", "transforms", "utils")
# The files of `models` and `ops` that need neither compiled ops nor `torch.fx`.
_PLAIN_FILES = {
    "models": """
        alexnet densenet googlenet inception mnasnet mobilenetv2 mobilenetv3 regnet resnet
        shufflenetv2 squeezenet vgg vision_transformer _api
    """,
    "ops": "misc",
}


def load_torchvision(shim: str) -> None:
    """Put the installed package in the place of the module in the file `shim`."""
    elsewhere = [folder for folder in sys.path if folder != os.path.dirname(shim)]
    if (spec := PathFinder.find_spec("torchvision", elsewhere)) is None:
        raise ModuleNotFoundError(
            "No module named 'torchvision'; `pip install --no-deps torchvision` adds it without"
            " PyTorch",
            name="torchvision",
        )
    importlib.import_module("torch")
    package = sys.modules["torchvision"] = importlib.util.module_from_spec(spec)
    vars(package).update(__getattr__=_part, get_image_backend=lambda: "PIL")
    home = os.environ.get("TORCH_HOME", os.path.expanduser("~/.cache/torch"))
    _stand_in("torchvision.extension", _load_library=lambda _: False)
    _stand_in("torch.hub", _get_torch_home=lambda: home, load_state_dict_from_url=_no_weights)
    _stand_in("torch.utils.model_zoo", tqdm=tqdm)
    for name, files in _PLAIN_FILES.items():
        _open_partly(package, name, files.split())
    vars(_part("utils"))["_log_api_usage_once"] = lambda _: None


def _part(name: str) -> ModuleType:
    if name not in _PARTS:
        raise AttributeError(f"zgrad lacks torchvision.{name}; it runs only {', '.join(_PARTS)}")
    return importlib.import_module(f"torchvision.{name}")


def _open_partly(package: ModuleType, name: str, files: list[str]) -> None:
    """In place of a folder's `__init__`, look for each name in these files."""
    path = f"torchvision.{name}"

    class Folder(ModuleType):
        def __getattr__(self, member: str) -> Any:
            for file in () if member.startswith("_") else files:
                if hasattr(module := importlib.import_module(f"{path}.{file}"), member):
                    return getattr(module, member)
            raise AttributeError(f"zgrad lacks {path}.{member}")

        @property
        def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
            """Programs list the models, and choose one, through `models.__dict__`."""
            own = super().__dict__
            for module in [importlib.import_module(f"{path}.{file}") for file in files]:
                own.update({key: getattr(module, key) for key in getattr(module, "__all__", ())})
            return own

    folder = vars(package)[name] = sys.modules[path] = Folder(path)
    folder.__path__ = [os.path.join(package.__path__[0], name)]


def _stand_in(path: str, **members: Any) -> None:
    def missing(name: str) -> Any:
        raise AttributeError(f"zgrad lacks {path}.{name}")

    module = sys.modules[path] = ModuleType(path)
    vars(module).update(members, __getattr__=missing)


def _no_weights(*_args: Any, **_options: Any) -> Any:
    raise NotImplementedError("zgrad lacks torch.hub.load_state_dict_from_url")
