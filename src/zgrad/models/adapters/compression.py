"""Loading a model's matrices compressed, to serve as the frozen base of an adapter."""

import numpy as np

from zgrad import nn
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.simd.settings import empty_cache
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.interop import values_of
from zgrad.formats.mapped import StoredTensor
from zgrad.models.adapters.lora import freeze_base
from zgrad.models.pretrained import Pretrained


class CompressedParameter(CompressedTensor, nn.Parameter):
    pass


def vacate_base(model: Pretrained) -> set[int]:
    """Freeze all but the heads, and free the unset matrices among that. Returns their ids."""
    freeze_base(model)
    matrices = [p for p in model.parameters() if p.ndim == 2 and not p.requires_grad]
    for matrix in matrices:
        matrix.data = matrix.new_empty(0)
    empty_cache()  # which also keeps them out of the peak that bounds the cache
    return set(map(id, matrices))


def read_compressed(stored: StoredTensor, format: str) -> CompressedParameter:
    """Only a slice of the values is ever in memory."""
    matrix = CompressedMatrix.blank(format, *stored.shape)
    for first, rows in stored.slices():
        values = values_of(rows)
        if not np.isfinite(values).all():
            raise ValueError(
                f"{stored.path}: tensor {stored.entry.name} has values that are not finite, and so"
                f" cannot be compressed to {format}"
            )
        matrix.store(first, rows._array)
    return CompressedParameter(matrix)


def replace_parameter(model: nn.Module, old: nn.Parameter, new: nn.Parameter) -> None:
    """Wherever it is, so that tied weights stay tied."""
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            if parameter is old:
                setattr(module, name, new)
