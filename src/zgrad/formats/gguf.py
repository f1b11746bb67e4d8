"""GGUF, llama.cpp's format. A file has the byte order of the machine that is to run it."""

import os
import sys
from collections.abc import Callable, Mapping
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.storage import Array, Shape
from zgrad.formats.extras import hf_library
from zgrad.formats.files import exporting

DTYPES = ("f32", "f16", "q8_0")
_FILE_TYPES = {"f32": "ALL_F32", "f16": "MOSTLY_F16", "q8_0": "MOSTLY_Q8_0"}
_BLOCK, _BLOCK_BYTES = 32, 34  # of Q8_0: a float16 scale, then a signed byte for each value


class LazyTensor(NamedTuple):
    shape: Shape
    values: Callable[[], Array]  # float32, made only when it is their turn


def write(
    path: Path,
    architecture: str,
    metadata: Mapping[str, Any],
    tensors: Mapping[str, LazyTensor],
    dtype: str,
    byte_order: str,
) -> None:
    """Metadata is str, bool, int (stored as uint32), float (float32), or a list of one of those."""
    gguf = hf_library("gguf")
    order = gguf.GGUFEndian[byte_order.upper()]
    stored = {name: _stored_dtype(tensor.shape, dtype) for name, tensor in tensors.items()}
    with exporting(path) as draft:
        writer = gguf.GGUFWriter(draft, architecture, endianess=order)
        writer.add_file_type(gguf.LlamaFileType[_FILE_TYPES[dtype]])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in metadata.items():
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind
            )
        for name, tensor in tensors.items():
            kind = gguf.GGMLQuantizationType[stored[name].upper()]
            values_each, bytes_each = gguf.GGML_QUANT_SIZES[kind]
            size = prod(tensor.shape) // values_each * bytes_each
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, kind)
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
        finally:
            writer.close()
        # The writer would use NumPy's `tofile`, which can pass over a full disk in silence.
        with draft.open("r+b") as file:
            writer.write_padding(file, file.seek(0, os.SEEK_END))
            for name, tensor in tensors.items():
                file.write(_encoded(name, tensor.values(), stored[name], byte_order).data)
                writer.write_padding(file, file.tell())


def _stored_dtype(shape: Shape, dtype: str) -> str:
    """llama.cpp wants vectors in float32, and a row must be whole blocks."""
    if len(shape) == 1:
        return "f32"
    return "f16" if dtype == "q8_0" and shape[-1] % _BLOCK else dtype


def _encoded(name: str, values: Array, dtype: str, byte_order: str) -> Array:
    """The bytes of a tensor in the file."""
    gguf = hf_library("gguf")
    with np.errstate(all="ignore"):
        native = gguf.quantize(
            np.ascontiguousarray(values), gguf.GGMLQuantizationType[dtype.upper()]
        )
    # Of a Q8_0 block only the scale has a byte order, and `gguf` leaves that as the host's.
    numbers = native.reshape(-1, _BLOCK_BYTES).view(np.float16)[:, 0] if dtype == "q8_0" else native
    if not np.isfinite(numbers).all():
        raise ValueError(f"tensor {name} has values that are not finite in {dtype}")
    if byte_order != sys.byteorder:
        if dtype == "q8_0":
            numbers[...] = numbers.byteswap()
        else:
            native = native.byteswap()
    return np.asarray(native)
