"""Whole modules and other objects, as a pickle whose tensors are stored beside it."""

import functools
import inspect
import io
import pickle
from typing import Any

from zgrad import nn
from zgrad.backends import dtypes
from zgrad.core.pickling import attributes_of
from zgrad.core.tensor import Size, Tensor, device, wrap
from zgrad.formats.unpickling import Unpickler


@functools.cache
def _public_names() -> dict[Any, tuple[str, str]]:
    """Layers and their functions are stored by their public paths, since their files may move."""
    found = {kind: ("zgrad", kind.__name__) for kind in (Tensor, Size, device)}
    for home in (nn.functional, nn):
        members = {name: vars(home).get(name) for name in home.__all__}
        found |= {x: (home.__name__, name) for name, x in members.items() if callable(x)}
    return found


def pickled(obj: Any) -> tuple[bytes, list[Tensor]]:
    """The pickle, and the tensors that it refers to by their positions."""
    tensors: list[Tensor] = []
    positions: dict[int, int] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> Any:
            if isinstance(value, dtypes.DType):
                return "dtype", value._name
            if inspect.isclass(value) or inspect.isfunction(value):
                return ("global", *name) if (name := _public_names().get(value)) else None
            if not isinstance(value, Tensor):
                return None
            if id(value) in positions:
                return "again", positions[id(value)]
            position = positions[id(value)] = len(tensors)
            tensors.append(value)
            if value.is_sparse:
                return "again", position
            if value.is_compressed:  # it is stored dense
                return "tensor", position, nn.Parameter, {}
            return "tensor", position, type(value), attributes_of(value)

    file = io.BytesIO()
    try:
        Pickler(file, protocol=4).dump(obj)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(f"save: cannot store this {type(obj).__name__}: {error}") from None
    return file.getvalue(), tensors


class ObjectReader(Unpickler):
    def __init__(self, data: bytes, tensors: list[Tensor], weights_only: bool) -> None:
        super().__init__(io.BytesIO(data), weights_only)
        self._tensors = tensors

    def name_of(self, value: Any) -> str:
        name = _public_names().get(value)
        return ".".join(name) if name else super().name_of(value)

    def find_class(self, module: str, name: str) -> Any:
        for kind in (Tensor, nn.Parameter, Size, device):
            if self.name_of(kind) == f"{module}.{name}":
                return kind
        return super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case "dtype", str(name):
                return {dtype._name: dtype for dtype in dtypes.ALL}[name]
            case "global", str(module), str(name):
                return self.find_class(module, name)
            case "again", int(position):
                return self._tensors[position]
            case "tensor", int(position), type() as kind, dict(attributes):
                stored = self._tensors[position]
                tensor = wrap(stored._array, kind)
                vars(tensor).update(attributes)
                self._tensors[position] = tensor.requires_grad_(stored.requires_grad)
                return tensor
        raise ValueError("unknown reference")
