"""Loading a model's matrices compressed, to serve as the frozen base of an adapter."""

import contextlib
from collections.abc import Mapping

import numpy as np

from zgrad import nn
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.simd.settings import empty_cache
from zgrad.backends.storage import Array, settle
from zgrad.backends.streamed import StreamedMatrix
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.interop import values_of
from zgrad.formats.mapped import StoredTensor
from zgrad.models.adapters.lora import freeze_base
from zgrad.models.pretrained import Pretrained

# How a run in int8 holds an uncompressed base. It is no `base_dtype`, since it changes no value.
STREAMED = "streamed"


class CompressedParameter(CompressedTensor, nn.Parameter):
    pass


class _StoredRows:
    """A matrix in a file that must stay as it is. Moving or deleting the file does no harm."""

    def __init__(self, stored: StoredTensor) -> None:
        self._stored, self._first = stored, stored.path.stat()
        self.read(slice(0, 1))  # which checks the dtype

    def read(self, part: slice) -> Array:
        self._check_unchanged()
        return self._stored.rows(part)

    def gather(self, ids: Array) -> Array:
        self._check_unchanged()
        return self._stored.gather(settle(ids))

    def _check_unchanged(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            now, first = self._stored.path.stat(), self._first
            is_same = (now.st_mtime_ns, now.st_size) == (first.st_mtime_ns, first.st_size)
            if now.st_ino == first.st_ino and not is_same:
                raise ValueError(f"{self._stored.path} has changed, while the run still reads it")


def vacate_base(model: Pretrained) -> set[int]:
    """Freeze all but the heads, and free the unset matrices among that. Returns their ids."""
    freeze_base(model)
    matrices = [p for p in model.parameters() if p.ndim == 2 and not p.requires_grad]
    for matrix in matrices:
        matrix.data = matrix.new_empty(0)
    empty_cache()  # which also keeps them out of the peak that bounds the cache
    return set(map(id, matrices))


def compress_base(model: Pretrained, format: str) -> None:
    """For a model whose weights are all in memory already."""
    freeze_base(model)
    compressed = {}
    for weight in [p for p in model.parameters() if p.ndim == 2 and not p.requires_grad]:
        if not np.isfinite(values_of(weight)).all():
            raise ValueError(
                "the model's weights are not finite, so its training must have diverged"
            )
        matrix = CompressedMatrix.blank(format, *weight.shape)
        matrix.store(0, weight._array)
        compressed[id(weight)] = CompressedParameter(matrix)
    replace_parameters(model, compressed)


def read_compressed(stored: StoredTensor, format: str) -> CompressedParameter:
    """Only a slice of the values is ever in memory."""
    if format == STREAMED:
        rows, width = stored.shape
        return CompressedParameter(StreamedMatrix(_StoredRows(stored), (rows, width)).reserve())
    matrix = CompressedMatrix.blank(format, *stored.shape)
    for first, part in stored.slices():
        values = values_of(part)
        if not np.isfinite(values).all():
            raise ValueError(
                f"{stored.path}: tensor {stored.entry.name} has values that are not finite, and so"
                f" cannot be compressed to {format}"
            )
        matrix.store(first, part._array)
    return CompressedParameter(matrix)


def replace_parameters(model: nn.Module, new: Mapping[int, nn.Parameter]) -> None:
    """By their ids and wherever they are, so that tied weights stay tied."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if id(parameter) in new:
                setattr(module, name, new[id(parameter)])
