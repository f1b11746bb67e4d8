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
    """Look up a row of a table for each index.

    Args:
        input: Integers of any shape.
        weight: The table, of shape (count, width).
        padding_idx: A row that gets no gradient, or None.
        max_norm: If given, each row that is looked up is first scaled down to at most this norm, in
            the table itself.
        norm_type: The `p` of the norm that `max_norm` limits.
        scale_grad_by_freq: Whether a row's gradient is divided by the number of its uses.
        sparse: Whether the table's gradient is a sparse tensor of just the rows that were used.

    Returns:
        A tensor of shape (..., width).

    Example:
        >>> F.embedding(zgrad.tensor([1, 1, 0]), zgrad.tensor([[1.0, 2.0], [3.0, 4.0]]))
        tensor([[3., 4.],
                [3., 4.],
                [1., 2.]])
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
    """Turn each class number into a row of zeros with a one at that position.

    Args:
        tensor: Integers of any shape, from 0 to `num_classes - 1`.
        num_classes: The width of a row. With -1 it is the largest number plus 1.

    Returns:
        An int64 tensor of shape (..., num_classes).

    Example:
        >>> F.one_hot(zgrad.tensor([0, 2]), 4)
        tensor([[1, 0, 0, 0],
                [0, 0, 1, 0]])
    """
    array = array_of("one_hot", tensor)
    if num_classes == -1:
        if not array.size:
            raise RuntimeError("one_hot: an empty tensor needs num_classes")
        num_classes = int(tensor.max()) + 1
    ids = checked_positions("one_hot", tensor, num_classes, f"{num_classes} classes")
    return (ids.unsqueeze(-1) == arange(num_classes)).long()


def timestep_embedding(timesteps: Tensor, dim: int, max_period: float = 10000.0) -> Tensor:
    """Describe each step of a diffusion process by cosines and sines of many frequencies.

    Angle `i` is `timesteps * max_period ** (-i / (dim // 2))`.

    Args:
        timesteps: The steps, as integers or floats of any shape.
        dim: The width of each embedding.
        max_period: A positive number. The larger it is, the lower the lowest frequency.

    Returns:
        A tensor of shape (..., dim) that holds the cosines, then the sines, and then a zero if
        `dim` is odd.

    Example:
        >>> F.timestep_embedding(zgrad.tensor([0, 1]), 4)
        tensor([[1.0000, 1.0000, 0.0000, 0.0000],
                [0.5403, 0.9999, 0.8415, 0.0100]])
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
