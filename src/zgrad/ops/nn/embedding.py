"""Turning indices and timesteps into vectors."""

import math

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import float64
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array, settle
from zgrad.core.compressed_tensor import CompressedTensor
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.checks import array_of, checked_positions
from zgrad.ops.promotion import as_floating, widened
from zgrad.ops.shapes import whole_number
from zgrad.ops.sparse.coo_tensor import assemble
from zgrad.ops.tensor.creation import from_host, from_values
from zgrad.ops.tensor.indexing.rows import NO_PADDING, add_rows
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Rows of `weight`: (...), (count, width) -> (..., width). `padding_idx` is not trained.

    Rows that are used and exceed `max_norm` are first scaled down to it, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by its uses. With `sparse`, the weight's gradient
    is a sparse tensor of just those rows.
    """
    if not isinstance(weight, CompressedTensor) and array_of("embedding", weight).ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, got {describe(weight)}")
    count = len(weight)
    ids = checked_positions("embedding", input, count, f"{count} embeddings")
    padding = NO_PADDING if padding_idx is None else wrap_padding("embedding", padding_idx, count)
    if max_norm is not None:
        on_host(_limit_norms, weight.detach()._array, ids._array, max_norm, norm_type, writes=1)
    if isinstance(weight, CompressedTensor):
        return wrap(weight._matrix.rows(ids._array))
    rows = kernels.embedding(weight._array, ids._array)
    saved = ids, count, padding, scale_grad_by_freq, sparse
    return record("embedding", rows, _embedding_backward, weight, *saved)


def _limit_norms(weight: Array, ids: Array, limit: float, order: float) -> None:
    table, used = wrap(weight), from_values(np.unique(settle(ids)), dtypes.int64)
    norms = widened(table[used]).norm(order, 1)
    if (too_long := norms > limit).any():
        rows = used[too_long]
        table[rows] = (table[rows] / norms[too_long].unsqueeze(1) * limit).to(table.dtype)


def wrap_padding(op: str, padding_idx: int, count: int) -> int:
    if not -count <= whole_number(op, "padding_idx", padding_idx) < count:
        raise IndexError(f"{op}: padding_idx {padding_idx} is out of bounds for {count} embeddings")
    return padding_idx % count


def _embedding_backward(
    grad: Tensor, ids: Tensor, count: int, padding: int, by_frequency: bool, sparse: bool
) -> Tensor:
    if by_frequency:
        grad = widened(grad)
        uses = from_host(lambda used: np.bincount(used.ravel())[used], grad.dtype, ids)
        grad = grad / uses.unsqueeze(-1)
    if not sparse:
        return add_rows(grad, ids, count, padding)
    trained = ids != padding
    return assemble(ids[trained].unsqueeze(0), grad[trained], (count, grad.size(-1)))


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """(...) -> (..., num_classes) of int64. By default, the largest index sets the size."""
    array = array_of("one_hot", tensor)
    if num_classes == -1:
        if not array.size:
            raise RuntimeError("one_hot: an empty tensor needs num_classes")
        num_classes = int(tensor.max()) + 1
    ids = checked_positions("one_hot", tensor, num_classes, f"{num_classes} classes")
    return (ids.unsqueeze(-1) == arange(num_classes)).long()


def timestep_embedding(timesteps: Tensor, dim: int, max_period: float = 10000.0) -> Tensor:
    """(...) -> (..., dim): cosines, then sines, then a zero if `dim` is odd.

    Angle i is `timesteps * max_period ** (-i / (dim // 2))`.
    """
    op = "timestep_embedding"
    dtype = as_floating(op, timesteps).dtype
    if whole_number(op, "dim", dim) < 1 or not 0 < max_period < math.inf:
        raise ValueError(f"{op}: dim and max_period must be positive, got {dim} and {max_period}")
    # In single precision, an angle near 1000 would keep only four decimals.
    rates = (arange(dim // 2, dtype=float64) * (-math.log(max_period) / (dim // 2 or 1))).exp()
    angles = timesteps.double().unsqueeze(-1) * rates
    padding = angles.new_zeros((*timesteps.shape, dim % 2))
    return cat([angles.cos(), angles.sin(), padding], -1).to(dtype)
