"""Loading a model's matrices compressed, to serve as the frozen base of an adapter."""

import numpy as np

from zgrad import nn
from zgrad.autograd.compressed_tensor import CompressedTensor
from zgrad.autograd.interop import values_of
from zgrad.backends.compressed import CompressedMatrix
from zgrad.formats.mapped import StoredTensor
from zgrad.models.pretrained import Pretrained


class CompressedParameter(CompressedTensor, nn.Parameter):
    pass


def freeze_base(model: Pretrained) -> set[int]:
    """Freeze all but the heads, and return the ids of the matrices among what is frozen."""
    model.requires_grad_(False)
    for head in model._heads():
        model.get_submodule(head).requires_grad_(True)
    return {id(p) for p in model.parameters() if p.ndim == 2 and not p.requires_grad}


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
