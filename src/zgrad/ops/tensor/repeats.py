"""Repeating tensors and their elements: tiles, grids and combinations."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.storage import Array
from zgrad.core.interop import values_of
from zgrad.core.memory_formats import CONTIGUOUS
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_choice, check_same_dtype
from zgrad.ops.shapes import Sizes, existing_dim, new_shape, numpy_keywords, one_way, whole_number
from zgrad.ops.tensor.creation import as_tensor, from_host, from_values
from zgrad.ops.tensor.joining import stack
from zgrad.ops.tensor.sequences import arange
from zgrad.ops.tensor.views import listed_tensors


def repeat(self: Tensor, *listed: Sizes, repeats: Sequence[int] | None = None) -> Tensor:
    """Lay copies of this tensor side by side, like tiles.

    Args:
        *listed: The number of copies along each dimension, one by one or as a sequence. More counts
            than dimensions add leading dimensions.
        repeats: The same counts, given by name.

    Returns:
        A new tensor, in which each size is multiplied by its count.

    Example:
        >>> zgrad.tensor([1, 2]).repeat(2, 3)
        tensor([[1, 2, 1, 2, 1, 2],
                [1, 2, 1, 2, 1, 2]])
    """
    counts = new_shape("repeat", one_way("repeat", listed, repeats))
    if len(counts) < self.ndim:
        raise RuntimeError(
            f"repeat: shape {list(self.shape)} needs more counts than {list(counts)}"
        )
    pairs = list(zip(counts, (1,) * (len(counts) - self.ndim) + self._array.shape, strict=True))
    spaced = self.reshape([n for _, size in pairs for n in (1, size)])
    tiled = spaced.expand([n for pair in pairs for n in pair])
    return tiled.clone(memory_format=CONTIGUOUS).view([count * size for count, size in pairs])


@numpy_keywords
def repeat_interleave(
    input: Tensor,
    repeats: int | Tensor | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each slice along `dim`, or each element, in a row: all alike, or each by its count.

    Given the counts alone, it repeats their positions. `output_size` is checked if it is given.
    """
    op = "repeat_interleave"
    array = array_of(op, input)
    if repeats is None:
        input, repeats = arange(array.size), input
    if dim is None:
        input, dim = input.flatten(), 0
    dim, shape = existing_dim(op, dim, input._array), input._array.shape
    if isinstance(repeats, Tensor):
        result = input.index_select(dim, _repeated_positions(op, repeats, shape[dim], output_size))
    else:
        (count,) = new_shape(op, (whole_number(op, "repeats", repeats),))
        repeated = input.unsqueeze(dim + 1).expand(*shape[: dim + 1], count, *shape[dim + 1 :])
        result = repeated.clone(memory_format=CONTIGUOUS).flatten(dim, dim + 1)
    if output_size not in (None, result.size(dim)):
        raise RuntimeError(f"{op}: output_size is {output_size}, but {result.size(dim)} result")
    return result


def _repeated_positions(op: str, repeats: Tensor, length: int, total: int | None) -> Tensor:
    refusal = f"{op}: expected 1 or {length} counts, none negative; got {describe(repeats)}"

    def positions(counts: Array) -> Array:
        fits = counts.dtype.kind == "i" and counts.shape in ((), (1,), (length,))
        if not fits or (counts < 0).any():
            raise RuntimeError(refusal)
        found = np.repeat(np.arange(length), counts)
        if total not in (None, len(found)):
            raise RuntimeError(f"{op}: output_size is {total}, but {len(found)} result")
        return found

    if total is not None:
        return from_host(positions, dtypes.int64, repeats)
    return from_values(positions(values_of(repeats)), dtypes.int64)


def tile(input: Tensor, *listed: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """Repeat the whole tensor the given number of times along each of its last dimensions."""
    counts = new_shape("tile", one_way("tile", listed, dims))
    return input.repeat((1,) * (array_of("tile", input).ndim - len(counts)) + counts)


def _grids(op: str, vectors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    if not vectors or any(vector.ndim > 1 for vector in vectors):
        shapes = [list(vector.shape) for vector in vectors]
        raise RuntimeError(f"{op}: expected at least one vector, got shapes {shapes}")
    check_same_dtype(op, *vectors)
    shape = [vector.numel() for vector in vectors]
    return tuple(
        vector.view(shape[dim], *[1] * (len(shape) - dim - 1)).expand(shape)
        for dim, vector in enumerate(vectors)
    )


def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Each vector, repeated over the grid that they span. "xy" swaps the first two dimensions."""
    check_choice("meshgrid", "indexing", indexing, (None, "ij", "xy"))
    grids = _grids("meshgrid", listed_tensors("meshgrid", tensors))
    swap = indexing == "xy" and len(grids) > 1
    return tuple(grid.transpose(0, 1) for grid in grids) if swap else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to choose an element from each vector. One vector stays as it is."""
    grids = _grids("cartesian_prod", listed_tensors("cartesian_prod", tensors))
    return stack(grids, -1).flatten(0, -2) if len(grids) > 1 else grids[0]


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` of a vector's elements, keeping their order."""
    (count,) = new_shape("combinations", (r,))
    if array_of("combinations", input).ndim != 1:
        raise RuntimeError(f"combinations: expected a vector, got {describe(input)}")
    if not count:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    rows = list(choose(range(len(input)), count))
    return input[as_tensor(rows, dtypes.int64).view(len(rows), count)]
