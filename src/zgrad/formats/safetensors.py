"""The safetensors format: an 8-byte length, a JSON header of that length, then raw tensors."""

import io
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, empty, settle
from zgrad.core.compressed_tensor import dense
from zgrad.core.tensor import Tensor, wrap
from zgrad.formats.json_files import parse_json

MAX_HEADER_BYTES = 100_000_000  # the format's own limit
MAX_DIMS = 32  # NumPy 1's limit
METADATA = "__metadata__"
File = str | os.PathLike[str] | BinaryIO
_READ_BYTES = 16 << 20  # at once, since a member of an archive is read through a copy

_CODES = {
    dtypes.bool_: "BOOL",
    dtypes.uint8: "U8",
    dtypes.uint16: "U16",
    dtypes.uint32: "U32",
    dtypes.uint64: "U64",
    dtypes.int8: "I8",
    dtypes.int16: "I16",
    dtypes.int32: "I32",
    dtypes.int64: "I64",
    dtypes.float16: "F16",
    dtypes.bfloat16: "BF16",
    dtypes.float32: "F32",
    dtypes.float64: "F64",
    dtypes.complex64: "C64",
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


class FormatError(ValueError):
    """A file is not what it should be. `opened` adds the file's name."""


@contextmanager
def opened(f: File) -> Iterator[BinaryIO]:
    try:
        with open(f, "rb") if isinstance(f, str | os.PathLike) else nullcontext(f) as file:
            yield file
    except FormatError as error:
        name = f if isinstance(f, str | os.PathLike) else getattr(f, "name", "the file")
        kind = ValueError if type(error) is FormatError else type(error)
        raise kind(f"cannot load {name}: {error}") from None


class Entry(NamedTuple):
    start: int
    end: int
    name: str
    dtype: DType
    shape: tuple[int, ...]


def _words(array: Array) -> Array:
    """A dense array's items, or their parts, as unsigned integers whose bytes NumPy can swap."""
    return array.reshape(-1).view(f"u{dtypes.BY_NUMPY[array.dtype].to_real().itemsize}")


def stored_bytes(tensor: Tensor) -> memoryview:
    """A tensor's values as a file holds them: dense and little-endian."""
    words = _words(settle(tensor.detach().contiguous()._array))
    return (words.byteswap() if sys.byteorder == "big" else words).view(np.uint8).data


def write(file: BinaryIO, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
    # Widest items first, after a padded header, keeps every tensor aligned.
    ordered = sorted(tensors.items(), key=lambda item: -item[1].dtype.itemsize)
    header: dict[str, Any] = {METADATA: dict(metadata)}
    offset = 0
    for name, tensor in ordered:
        start, offset = offset, offset + tensor.numel() * tensor.dtype.itemsize
        if (code := _CODES.get(tensor.dtype)) is None:
            raise FormatError(f"tensor {name!r} is {tensor.dtype}, which safetensors cannot hold")
        header[name] = {"dtype": code, "shape": tensor.shape, "data_offsets": (start, offset)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise FormatError(f"the header would take {len(text)} bytes; store bulk data as tensors")
    file.write(len(text).to_bytes(8, "little") + text)
    for _, tensor in ordered:
        file.write(stored_bytes(dense(tensor)))


def read_index(file: BinaryIO) -> tuple[list[Entry], dict[str, str]]:
    """What the header says, checked. It leaves `file` where the entries' offsets count from."""
    position = file.tell()
    available = file.seek(0, io.SEEK_END) - position
    file.seek(position)
    header, header_bytes = _read_header(file, available)
    metadata = header.pop(METADATA, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(x, str) for x in metadata.values()):
        raise FormatError("its metadata is not a dict of strings")
    entries = [_entry(*item) for item in header.items()]

    offset = 0
    for entry in sorted(entries, key=lambda entry: entry[:2]):
        if entry.start != offset:
            fault = "overlaps another" if entry.start < offset else "leaves a gap"
            raise FormatError(
                f"tensor {entry.name!r} {fault}: it starts at byte {entry.start}, not {offset}"
            )
        offset = entry.end
    if header_bytes + offset != available:
        cause = "it is truncated" if header_bytes + offset > available else "it has stray bytes"
        raise FormatError(f"{cause}: expected {header_bytes + offset} bytes, found {available}")
    return entries, metadata


def _read_header(file: BinaryIO, available: int) -> tuple[dict[str, Any], int]:
    prefix = file.read(8)
    length = int.from_bytes(prefix, "little")
    if length > min(MAX_HEADER_BYTES, available - 8):
        if prefix.startswith((b"PK\x03\x04", b"\x80")):
            raise FormatError("it looks like a pickle or a zip archive, and not like safetensors")
        if prefix == b"version ":
            raise FormatError("it is a Git LFS pointer; fetch the weights with `git lfs pull`")
        if length <= available - 8:
            raise FormatError(
                f"its header takes {length:,} bytes, past the limit of {MAX_HEADER_BYTES:,}"
            )
        raise FormatError("it is truncated, or is not a safetensors file")
    try:
        header = parse_json(file.read(length).decode())
    except ValueError as error:
        raise FormatError(f"its header is not valid JSON ({error})") from None
    if not isinstance(header, dict):
        raise FormatError("its header is not a JSON object")
    return header, 8 + length


def _is_sizes(value: Any) -> bool:
    return isinstance(value, list) and all(type(n) is int and n >= 0 for n in value)


def is_impossible(shape: Sequence[int]) -> bool:
    return len(shape) > MAX_DIMS or math.prod(filter(None, shape)) >= 2**56


def _entry(name: str, fields: Any) -> Entry:
    fields = fields if isinstance(fields, dict) else {}
    code, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not (
        isinstance(code, str) and _is_sizes(shape) and _is_sizes(offsets) and len(offsets) == 2
    ):
        raise FormatError(f"tensor {name!r} lacks a valid dtype, shape or data_offsets")
    if code not in _DTYPES:
        raise FormatError(f"tensor {name!r} has dtype {code}; zgrad reads {', '.join(_DTYPES)}")
    if is_impossible(shape):
        raise FormatError(f"tensor {name!r} has an impossible shape")
    entry = Entry(offsets[0], offsets[1], name, _DTYPES[code], tuple(shape))
    if entry.end - entry.start != math.prod(shape) * entry.dtype.itemsize:
        raise FormatError(f"tensor {name!r} of {code} {shape} does not fill the bytes {offsets}")
    return entry


def read_tensor(file: Any, entry: Entry) -> Tensor:
    """The tensor at whose first byte `file` stands."""
    tensor = wrap(empty(entry.shape, entry.dtype._numpy))
    read_into(file, tensor, entry.name)
    return tensor


def read_into(file: Any, tensor: Tensor, name: str, byteorder: str = "little") -> None:
    """Fill a new, dense tensor from where `file` stands."""
    words = _words(tensor._array)
    unread = words.view(np.uint8).data
    while unread:
        if not (count := file.readinto(unread[:_READ_BYTES])):
            raise FormatError(f"it ends inside tensor {name!r}")
        unread = unread[count:]
    if sys.byteorder != byteorder:
        words.byteswap(inplace=True)
    if tensor.dtype is dtypes.bool_:
        np.minimum(words, 1, out=words)
