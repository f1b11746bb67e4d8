"""Reading what `torch.save` writes: a pickle of views, and the blocks of memory that they view.

Since PyTorch 1.6 both are members of a zip archive, which names its byte order. The legacy format
is five pickles and then the blocks, each after its length, and is little-endian on every host.
"""

import io
import math
import mmap
import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import empty, restride
from zgrad.core.tensor import Size, Tensor, device, layout, wrap
from zgrad.formats import safetensors
from zgrad.formats.mapped import StoredTensor
from zgrad.formats.safetensors import Entry, FormatError
from zgrad.formats.unpickling import Unpickler, reporting_damage
from zgrad.nn.parameter import Parameter
from zgrad.ops.sparse.coo_ops import sparse_coo_tensor

_ZIP = b"PK\x03\x04"
_LEGACY = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")  # its magic number, pickled
_DTYPES = {f"torch.{dtype._name}": dtype for dtype in dtypes.ALL}
_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32",
    "Long": "int64", "Half": "float16", "BFloat16": "bfloat16", "Float": "float32",
    "Double": "float64", "ComplexFloat": "complex64", "ComplexDouble": "complex128",
    "Untyped": "uint8",
}  # fmt: skip


def is_pytorch_file(file: BinaryIO) -> bool:
    position = file.tell()
    start = file.read(32)
    file.seek(position)
    if start[8:10] == b'{"':  # safetensors, whose first bytes are a length and may be anything
        return False
    return start.startswith(_ZIP) or (start.startswith(b"\x80") and _LEGACY in start)


def read(file: BinaryIO, weights_only: bool) -> Any:
    """The saved value. Tensors that shared memory still do."""
    with reporting_damage():
        return _container(file).unpickle(weights_only, _View.tensor)


def map_weights(path: Path) -> dict[str, StoredTensor]:
    """A state dict, whose tensors stay in the file if they lie there as they do in safetensors."""
    with safetensors.opened(path) as file:
        if not is_pytorch_file(file):
            safetensors.read_index(file)  # which knows what else the file may be
            raise FormatError("it is a safetensors file, so its name must end in .safetensors")
        with reporting_damage():
            container = _container(file)
            views = container.unpickle(True, lambda view: view)
            if not isinstance(views, dict) or {*map(type, views.values())} - {_View}:
                raise FormatError("it is not a state dict, which holds only tensors by name")
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return {name: _mapped(path, memory, container, name, x) for name, x in views.items()}


def _mapped(
    path: Path, memory: mmap.mmap, container: "_Container", name: str, view: "_View"
) -> StoredTensor:
    block = view.block
    size = math.prod(view.shape) * block.dtype.itemsize
    entry = Entry(0, size, name, block.dtype, view.shape)
    if view.is_dense() and (start := container.position(block)) is not None:
        return StoredTensor(path, memory, start + view.offset * block.dtype.itemsize, entry)
    if size > len(memory):
        raise FormatError(f"tensor {name!r} is larger than the file")
    container.fill(block)
    copy = mmap.mmap(-1, max(size, 1))
    copy.write(safetensors.stored_bytes(view.over(block.values)))
    del block.values
    return StoredTensor(path, copy, 0, entry)


@dataclass
class _Block:
    """What PyTorch calls a storage."""

    container: "_Container"
    key: str
    dtype: DType
    size: int  # in bytes

    @cached_property
    def values(self) -> Tensor:
        return wrap(empty((self.size // self.dtype.itemsize,), self.dtype._numpy))


class _View(NamedTuple):
    block: _Block
    offset: int  # in elements, as the strides are
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool

    def check(self) -> None:
        numbers = (self.offset, *self.shape, *self.strides)
        are_sizes = all(type(n) is int and 0 <= n < 2**56 for n in numbers)
        if not are_sizes or safetensors.is_impossible(self.shape):
            raise FormatError("a tensor has an impossible shape")
        steps = zip(self.shape, self.strides, strict=True)
        end = self.offset + sum((n - 1) * stride for n, stride in steps) + 1
        if all(self.shape) and end * self.block.dtype.itemsize > self.block.size:
            raise FormatError("a tensor reaches past the end of its stored values")

    def is_dense(self) -> bool:
        dense = (math.prod(self.shape[i + 1 :]) for i in range(len(self.shape)))
        steps = zip(self.shape, self.strides, dense, strict=True)
        return all(self.shape) and all(n == 1 or a == b for n, a, b in steps)

    def over(self, values: Tensor) -> Tensor:
        if not all(self.shape):
            return wrap(empty(self.shape, values.dtype._numpy))
        size = values.dtype.itemsize
        strides = tuple(size * stride for stride in self.strides)
        return wrap(restride(values._array, self.shape, strides, size * self.offset))

    def tensor(self) -> Tensor:
        self.block.container.request(self.block)
        return self.over(self.block.values).requires_grad_(self.requires_grad)


class _Container:
    """Where a file keeps its pickle and its blocks."""

    byteorder = "little"

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.blocks = file, dict[str, _Block]()

    def unpickle(self, weights_only: bool, finish: Callable[[_View], Any]) -> Any:
        raise NotImplementedError

    def check_size(self, block: _Block) -> None:
        """Before memory is taken for it."""
        raise NotImplementedError

    def request(self, block: _Block) -> None:
        """Have its values filled by the time that `unpickle` returns."""

    def open(self, block: _Block) -> Any:
        """A file that stands at its first byte."""
        raise NotImplementedError

    def position(self, block: _Block) -> int | None:
        """Of its first byte, if it lies in the file uncompressed and little-endian."""
        raise NotImplementedError

    def fill(self, block: _Block) -> None:
        safetensors.read_into(self.open(block), block.values, block.key, self.byteorder)


class _Archive(_Container):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self._zip = zipfile.ZipFile(file)
        self._members = {x.filename.partition("/")[2]: x for x in self._zip.infolist()}
        for member in self._members.values():
            if not member.CRC:  # PyTorch can be told to leave checksums out
                del member.CRC
        if "data.pkl" not in self._members:
            raise FormatError("it is a zip archive, but not one that torch.save wrote")
        if "constants.pkl" in self._members:
            raise FormatError("it is a TorchScript program; save the model's state_dict() instead")
        if "byteorder" in self._members:
            self.byteorder = self._zip.read(self._members["byteorder"]).decode()
        if self.byteorder not in ("little", "big"):
            raise FormatError("it names an unknown byte order")

    def unpickle(self, weights_only: bool, finish: Callable[[_View], Any]) -> Any:
        data = io.BytesIO(self._zip.read(self._members["data.pkl"]))
        return _Reader(data, weights_only, self, finish).load()

    def check_size(self, block: _Block) -> None:
        member = self._members[f"data/{block.key}"]
        if member.file_size != block.size:
            raise FormatError(f"it has {member.file_size} bytes for values that take {block.size}")

    def request(self, block: _Block) -> None:
        if "values" not in vars(block):
            self.fill(block)

    def open(self, block: _Block) -> Any:
        return self._zip.open(self._members[f"data/{block.key}"])

    def position(self, block: _Block) -> int | None:
        member = self._members[f"data/{block.key}"]
        if self.byteorder == "big" or member.compress_type != zipfile.ZIP_STORED:
            return None
        with self.open(block) as values:  # to read them to their end compares their checksum
            if sum(map(len, iter(lambda: values.read(1 << 20), b""))) != block.size:
                raise FormatError("it is truncated")
        self.file.seek(member.header_offset + 26)  # to the lengths of its name and its extra field
        return member.header_offset + 30 + int(sum(struct.unpack("<HH", self.file.read(4))))


class _Legacy(_Container):
    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        start = file.tell()
        self._end = self._room = file.seek(0, io.SEEK_END)
        file.seek(start)
        self._positions: dict[str, int] = {}

    def read(self, count: int) -> bytes:
        """For the unpickler, since a file allocates as much as it is asked for."""
        return self.file.read(min(count, self._end))

    def readline(self) -> bytes:
        return self.file.readline()

    def unpickle(self, weights_only: bool, finish: Callable[[_View], Any]) -> Any:
        _magic, version, _host = (Unpickler(self, True).load() for _ in range(3))
        if version != 1001:
            raise FormatError(f"it has version {version!r} of PyTorch's legacy format, not 1001")
        result = _Reader(self, weights_only, self, finish).load()
        for key in Unpickler(self, True).load():
            block = self.blocks[key]
            count = int.from_bytes(self.file.read(8), "little")
            start = self._positions[key] = self.file.tell()
            is_whole = block.size in (count, count * block.dtype.itemsize)  # bytes, if untyped
            if not is_whole or start + block.size > self._end:
                raise FormatError("it is damaged or truncated: some values are missing")
            if "values" in vars(block):
                self.fill(block)
            self.file.seek(start + block.size)
        if self._positions.keys() != self.blocks.keys():
            raise FormatError("it is damaged: some values are missing")
        return result

    def check_size(self, block: _Block) -> None:
        self._room -= block.size
        if self._room < 0:
            raise FormatError("it is damaged or truncated: its tensors take more than it holds")

    def open(self, block: _Block) -> Any:
        self.file.seek(self._positions[block.key])
        return self.file

    def position(self, block: _Block) -> int | None:
        return self._positions[block.key]


def _container(file: BinaryIO) -> _Container:
    position = file.tell()
    is_archive = file.read(len(_ZIP)) == _ZIP
    file.seek(position)
    return _Archive(file) if is_archive else _Legacy(file)


class _Reader(Unpickler):
    """Stands in for the functions with which PyTorch rebuilds tensors."""

    def __init__(
        self, file: Any, weights_only: bool, container: _Container, finish: Callable[[_View], Any]
    ) -> None:
        super().__init__(file, weights_only)
        self._container, self._finish = container, finish
        self._names: dict[str, Any] = {
            **_DTYPES,
            **{f"torch.{kind}Storage": _DTYPES[f"torch.{x}"] for kind, x in _STORAGES.items()},
            "torch.storage.UntypedStorage": dtypes.uint8,
            "torch.Size": Size,
            "torch.torch_version.TorchVersion": str,
            "torch.Tensor": None,  # only an argument of `_rebuild_from_type_v2`
            "torch.device": lambda *_: device(),
            "torch.serialization._get_layout": lambda name: layout[name.removeprefix("torch.")],
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._typed_tensor,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._utils._rebuild_sparse_tensor": self._sparse_tensor,
            "torch._tensor._rebuild_from_type_v2": lambda make, _, args, state: _with_attributes(
                make(*args), state
            ),
        }

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "torch":
            return super().find_class(module, name)
        if (path := f"{module.replace('torch.cuda', 'torch')}.{name}") in self._names:
            return self._names[path]
        hint = "; in PyTorch, save the model's state_dict()" if ".nn." in path else ""
        raise FormatError(f"it holds PyTorch's {path}, which zgrad cannot read{hint}")

    def _check_target(self, target: Any) -> None:
        """Not even a trusted file may hold a module, whose members PyTorch keeps otherwise."""
        if isinstance(state := self.stack[-1], dict) and {"_modules", "_buffers"} <= state.keys():
            raise FormatError("it holds a whole module; in PyTorch, save its state_dict() instead")
        super()._check_target(target)

    def persistent_load(self, pid: Any) -> Any:
        match pid:
            case "module", kind, *_:  # the legacy format keeps a class's source beside it
                return kind
            case "storage", DType() as dtype, str(key), _, int(count), *view if not any(view):
                if key not in self._container.blocks:
                    block = _Block(self._container, key, dtype, max(count, 0) * dtype.itemsize)
                    self._container.check_size(block)
                    self._container.blocks[key] = block
                return self._container.blocks[key]
        raise FormatError("it refers to stored values in a way that zgrad cannot read")

    def _tensor(
        self,
        block: _Block,
        offset: int,
        shape: Any,
        strides: Any,
        requires_grad: bool = False,
        _hooks: Any = None,
        flags: dict[str, bool] | None = None,
    ) -> Any:
        view = _View(block, offset, tuple(shape), tuple(strides), requires_grad)
        view.check()
        tensor = self._finish(view)
        for method in ("conj", "neg"):  # which PyTorch may have put off
            if flags and flags.get(method):
                self._check_filled()
                tensor = getattr(tensor.detach(), method)().requires_grad_(requires_grad)
        return tensor

    def _typed_tensor(self, block: _Block, *arguments: Any) -> Any:
        """A newer dtype has a block of plain bytes."""
        dtype = arguments[5]
        if dtype not in dtypes.ALL or ("values" in vars(block) and dtype is not block.dtype):
            raise FormatError("its tensors view the same values with several dtypes")
        block.dtype = dtype
        return self._tensor(block, *arguments[:5], *arguments[6:])

    def _sparse_tensor(self, _layout: layout, parts: Any) -> Tensor:
        self._check_filled()
        indices, values, shape, *coalesced = parts
        return sparse_coo_tensor(indices, values, shape, is_coalesced=any(coalesced))

    def _check_filled(self) -> None:
        if isinstance(self._container, _Legacy):
            raise FormatError(
                "it has a sparse or a conjugated tensor in the legacy format; save it again with"
                " PyTorch 1.6 or later"
            )


def _parameter(data: Any, requires_grad: bool, _hooks: Any, state: Any = None) -> Any:
    if isinstance(data, _View):
        return data
    return _with_attributes(Parameter(data, requires_grad), state)


def _with_attributes(tensor: Any, state: Any) -> Any:
    if isinstance(tensor, Tensor) and isinstance(state, dict):
        vars(tensor).update({name: x for name, x in state.items() if not hasattr(tensor, name)})
    return tensor
