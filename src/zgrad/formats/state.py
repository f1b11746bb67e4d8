"""Nested state in a safetensors file.

Each tensor is stored under its dotted path, so other tools read a flat state dict as it is. The
nesting and all other values are JSON in the file's metadata.
docs/reference/stored-formats.md has the layout.
"""

import json
import math
import os
import zlib
from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from zgrad.backends import dtypes
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor, check_device
from zgrad.formats import objects, pytorch, safetensors
from zgrad.formats.files import replacing
from zgrad.formats.json_files import parse_json
from zgrad.formats.safetensors import File, FormatError
from zgrad.formats.unpickling import reporting_damage
from zgrad.ops.sparse.coo_ops import sparse_coo_tensor
from zgrad.ops.tensor.elementwise.complex_numbers import view_as_complex, view_as_real

# A file gets the oldest version that can describe it. 2 adds complex128, complex numbers and
# sparse tensors, 3 checksums, and 4 pickled objects.
FORMAT_VERSION = 4
MAX_DEPTH = 100
_VERSION_KEY, _TREE_KEY, _CHECKSUMS_KEY = "zgrad.format_version", "zgrad.tree", "zgrad.crc32"


class _NotPlain(TypeError):
    """Only a pickle can hold this value."""


@dataclass
class _Pickled:
    data: bytes
    tensors: list[Tensor]


def save(obj: Any, f: File, *, _use_new_zipfile_serialization: bool = True) -> None:
    """Write a state dict, a whole module or any other value to a safetensors file.

    Tensors and plain values are not pickled, so prefer a module's `state_dict()` to the module,
    whose file needs its classes and your trust. The file opens on a host of either byte order.

    Args:
        obj: Tensors, numbers, strings, dtypes and None, nested in dicts, lists and tuples. With
            anything else in it, all but its tensors is pickled.
        f: A path, which is replaced whole or not at all, or a binary file.
        _use_new_zipfile_serialization: Chooses between PyTorch's formats, so it has no effect.

    Example:
        >>> zgrad.save({"step": 3, "weights": zgrad.ones(2)}, "state.safetensors")
        >>> zgrad.load("state.safetensors")
        {'step': 3, 'weights': tensor([1., 1.])}
    """
    try:
        write(obj, f, checksummed=False)
    except _NotPlain:
        write(_Pickled(*objects.pickled(obj)), f, checksummed=False)


def load(
    f: File,
    map_location: Any = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = None,  # noqa: ARG001
) -> Any:
    """Read what `save` or `torch.save` wrote, or any other safetensors file as a dict of tensors.

    By default no code from the file is run, and a file is refused if it holds more than tensors,
    plain containers and the classes that `zgrad.serialization.safe_globals` allows.

    Args:
        f: A path or a binary file.
        map_location: Tensors always load to the CPU, so it must not name another device.
        weights_only: False lets the file build any object, and so run any code.
        mmap: Chooses how PyTorch reads the file, so it has no effect.

    Returns:
        The saved value, with its nesting.

    Example:
        >>> zgrad.save(nn.Linear(2, 3).state_dict(), "layer.safetensors")
        >>> nn.Linear(2, 3).load_state_dict(zgrad.load("layer.safetensors"))
        IncompatibleKeys(missing_keys=[], unexpected_keys=[])
    """
    if callable(map_location):  # as in `lambda storage, location: storage`
        map_location = getattr(map_location(Tensor(), "cpu"), "device", None)
    for target in map_location.values() if isinstance(map_location, dict) else [map_location]:
        check_device(target)
    restricted = weights_only is None or bool(weights_only)
    with safetensors.opened(f) as file:
        if pytorch.is_pytorch_file(file):
            return pytorch.read(file, restricted)
        state = _Decoder(file).state(None)
        if not isinstance(state, _Pickled):
            return state
        with reporting_damage():
            return objects.ObjectReader(state.data, state.tensors, restricted).load()


def write(obj: Any, f: File, checksummed: bool) -> None:
    encoder = _Encoder()
    tree = json.dumps(encoder.encode(obj, ()), separators=(",", ":"))
    metadata = {_VERSION_KEY: str(3 if checksummed else encoder.version), _TREE_KEY: tree}
    if checksummed:
        sums = {name: _checksum(tensor) for name, tensor in encoder.tensors.items()}
        metadata[_CHECKSUMS_KEY] = json.dumps({"tree": zlib.crc32(tree.encode()), "tensors": sums})
    with replacing(Path(f)) if isinstance(f, str | os.PathLike) else nullcontext(f) as file:
        safetensors.write(file, encoder.tensors, metadata)


def read(f: File, keys: Collection[str] | None = None) -> Any:
    """Given `keys`, the state is a dict, and no other entries' tensors are read."""
    with safetensors.opened(f) as file:
        return _Decoder(file).state(keys)


def _checksum(tensor: Tensor) -> int:
    dtype_and_shape = f"{tensor.dtype._name} {list(tensor.shape)}"
    return zlib.crc32(safetensors.stored_bytes(tensor), zlib.crc32(dtype_and_shape.encode()))


class _Encoder:
    def __init__(self) -> None:
        self.version = 1
        self.tensors: dict[str, Tensor] = {}
        self._names: dict[tuple[Any, ...], str] = {}  # by memory, so that tied tensors stay tied

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError(f"save: the state contains itself, or nests over {MAX_DEPTH} deep")
        if isinstance(value, np.number | np.bool_):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": repr(value)}
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, complex):
            self.version = 2
            return {"complex": [self.encode(part, path) for part in (value.real, value.imag)]}
        if isinstance(value, Tensor) and value.is_sparse:
            self.version = 2
            parts = {"indices": value._indices(), "values": value._values()}
            stored = [self.encode(part, (*path, name)) for name, part in parts.items()]
            return {"sparse": [*stored, value.shape, value.is_coalesced(), value.requires_grad]}
        if isinstance(value, Tensor) and value.dtype is dtypes.complex128:
            self.version = 2  # safetensors has no code for it, so it is stored as (..., 2) float64
            pairs = self._store(view_as_real(value.detach()), path)
            return {"complex_tensor": [pairs, value.requires_grad]}
        if isinstance(value, Tensor):
            return {"tensor": [self._store(value, path), value.requires_grad]}
        if isinstance(value, _Pickled):
            data = self.encode(from_numpy(np.frombuffer(value.data, np.uint8).copy()), ("pickle",))
            tensors = self.encode(value.tensors, path)
            self.version = 4
            return {"pickled": [data, zlib.crc32(value.data), tensors]}
        if isinstance(value, dtypes.DType):
            return {"dtype": value._name}
        if isinstance(value, Mapping):
            return {
                "dict": [[self.encode(x, (*path, item[0])) for x in item] for item in value.items()]
            }
        if isinstance(value, list | tuple):
            items = [self.encode(item, (*path, i)) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        raise _NotPlain(f"save: cannot store the {type(value).__name__} at {list(path)}")

    def _store(self, tensor: Tensor, path: tuple[Any, ...]) -> str:
        memory = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
        if memory not in self._names:
            name = ".".join(map(str, path)) or "tensor"
            while name in self.tensors or name == safetensors.METADATA:
                name += "'"
            self.tensors[name], self._names[memory] = tensor, name
        return self._names[memory]


class _Decoder:
    """Reads each tensor when the tree first names it."""

    def __init__(self, file: BinaryIO) -> None:
        entries, self._metadata = safetensors.read_index(file)
        self._file, self._data_start = file, file.tell()
        self._entries = {entry.name: entry for entry in entries}
        self._tensors: dict[str, Tensor] = {}
        self._checksums: dict[str, int] | None = None
        self._root: Any = None

    def state(self, keys: Collection[str] | None) -> Any:
        if self._metadata.keys().isdisjoint((_VERSION_KEY, _CHECKSUMS_KEY)):
            return {name: self._tensor(name) for name in self._entries}
        try:
            tree = self._root = self._tree()
            if keys is not None:
                tree = {"dict": [item for item in tree["dict"] if item[0] in keys]}
            return self._decode(tree)
        except FormatError:
            raise
        except (ValueError, KeyError, TypeError, IndexError, RuntimeError, AttributeError) as error:
            raise FormatError(f"its description of the state is damaged ({error!r})") from None

    def _tree(self) -> Any:
        version = self._metadata[_VERSION_KEY]
        if version not in map(str, range(1, FORMAT_VERSION + 1)):
            raise FormatError(
                f"it has format version {version}, and this zgrad reads up to {FORMAT_VERSION};"
                " upgrade zgrad"
            )
        text = self._metadata[_TREE_KEY]
        if version == "3":
            sums = parse_json(self._metadata[_CHECKSUMS_KEY])
            if sums["tree"] != zlib.crc32(text.encode()):
                raise FormatError("its description of the state is damaged: its checksum is wrong")
            self._checksums = sums["tensors"]
        return parse_json(text)

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            entry = self._entries[name]
            self._file.seek(self._data_start + entry.start)
            tensor = self._tensors[name] = safetensors.read_tensor(self._file, entry)
            if self._checksums is not None and self._checksums[name] != _checksum(tensor):
                raise FormatError(f"tensor {name!r} is damaged: its checksum is wrong")
        return self._tensors[name]

    def _decode(self, node: Any) -> Any:
        decode = self._decode
        match node:
            case list():
                return [decode(item) for item in node]
            case {"tuple": list(items)}:
                return tuple(map(decode, items))
            case {"dict": list(items)}:
                return {decode(key): decode(value) for key, value in items}
            case {"tensor": [str(name), bool(requires_grad)]}:
                return self._tensor(name).detach().requires_grad_(requires_grad)
            case {"complex_tensor": [str(name), bool(requires_grad)]}:
                return view_as_complex(self._tensor(name)).detach().requires_grad_(requires_grad)
            case {"sparse": [indices, values, list(shape), bool(coalesced), bool(requires_grad)]}:
                parts = decode(indices), decode(values), shape
                return sparse_coo_tensor(
                    *parts, is_coalesced=coalesced, requires_grad=requires_grad
                )
            case {"pickled": [stored, int(checksum), list(tensors)]} if node is self._root:
                data = bytes(safetensors.stored_bytes(decode(stored)))
                if zlib.crc32(data) != checksum:
                    raise FormatError("its pickle is damaged: its checksum is wrong")
                return _Pickled(data, decode(tensors))
            case {"complex": [real, imag]}:
                return complex(decode(real), decode(imag))
            case {"dtype": str(name)}:
                return {dtype._name: dtype for dtype in dtypes.ALL}[name]
            case {"float": str(text)}:
                return float(text)
            case dict():
                raise ValueError(f"unknown entry {list(node)}")
        return node
