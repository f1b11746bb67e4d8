"""Joining, splitting and repeating tensors."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np

from zgrad.autograd.interop import values_of
from zgrad.autograd.memory_formats import CONTIGUOUS
from zgrad.autograd.ops.aliasing import as_view
from zgrad.autograd.ops.checks import (
    array_of,
    existing_dim,
    integers,
    new_shape,
    numpy_keywords,
    one_way,
    whole_number,
    wrap_dim,
)
from zgrad.autograd.ops.creation import Sizes, arange, from_host, from_values
from zgrad.autograd.tape import Grads, Wanted, record_fork, record_joint
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, Shape, empty


def _pieces(array: Array, sizes: Sequence[int], dim: int) -> list[Array]:
    edges = itertools.pairwise((0, *itertools.accumulate(sizes)))
    return [array[(*[slice(None)] * dim, slice(start, end))] for start, end in edges]


def _shapes_of(op: str, tensors: Sequence[Tensor]) -> list[Shape]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{op}: expected a list or tuple of tensors, got {type(tensors).__name__}")
    if not tensors:
        raise ValueError(f"{op}: expected at least one tensor")
    return [array_of(op, tensor).shape for tensor in tensors]


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along a dimension, in which alone they may differ."""
    shapes = _shapes_of("cat", tensors)
    if () in shapes:
        raise RuntimeError(f"cat: tensor {shapes.index(())} has no dimension to join; use stack()")
    dtype = functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in tensors))
    # As in PyTorch, a tensor of shape (0,) may join anything.
    parts = [tensor for tensor in tensors if tensor._array.shape != (0,)] or tensors
    first = parts[0]._array.shape
    dim = wrap_dim("cat", dim, len(first))
    for shape in (part._array.shape for part in parts):
        if (
            len(shape) != len(first)
            or shape[:dim] + shape[dim + 1 :] != first[:dim] + first[dim + 1 :]
        ):
            raise RuntimeError(
                f"cat: cannot join shapes {list(first)} and {list(shape)} along dim {dim}"
            )
    sizes = [part._array.shape[dim] for part in parts]
    result = empty((*first[:dim], sum(sizes), *first[dim + 1 :]), dtype._numpy)
    for piece, part in zip(_pieces(result, sizes, dim), parts, strict=True):
        kernels.copy(piece, part._array)
    return record_joint("cat", result, _cat_backward, parts, sizes, dim)


def _cat_backward(grad: Tensor, _wanted: Wanted, sizes: list[int], dim: int) -> Grads:
    return split(grad, sizes, dim)


@numpy_keywords
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    first, *others = _shapes_of("stack", tensors)
    for shape in others:
        if shape != first:
            raise RuntimeError(f"stack: expected one shape, got {list(first)} and {list(shape)}")
    dim = wrap_dim("stack", dim, len(first) + 1)
    return cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def split(
    tensor: Tensor,
    split_size_or_sections: Sizes | None = None,
    dim: int = 0,
    *,
    split_size: Sizes | None = None,
) -> tuple[Tensor, ...]:
    """Views of consecutive pieces: of the given sizes, or all of one size but perhaps the last."""
    if (split_size is None) == (split_size_or_sections is None):
        raise TypeError("split: expected either split_size_or_sections or split_size")
    array, asked = (
        array_of("split", tensor),
        split_size_or_sections if split_size is None else split_size,
    )
    dim = existing_dim("split", dim, array)
    length, sizes = array.shape[dim], list(integers("split", (asked,)))
    if not isinstance(asked, tuple | list) and sizes[0] > 0:
        sizes = [min(sizes[0], length - start) for start in range(0, length or 1, sizes[0])]
    if sum(sizes) != length or min(sizes, default=0) < 0:
        raise RuntimeError(f"split: cannot cut dim {dim} of shape {list(array.shape)} by {asked}")
    pieces = record_fork("split", _pieces(array, sizes, dim), _split_backward, tensor, sizes, dim)
    return tuple(as_view(piece, tensor) for piece in pieces)


def _split_backward(grads: dict[int, Tensor], _wanted: Wanted, sizes: list[int], dim: int) -> Grads:
    some = next(iter(grads.values()))
    zero, shape = some.new_zeros(()) if len(grads) < len(sizes) else some, some._array.shape
    pieces = [
        grads[i] if i in grads else zero.expand(*shape[:dim], size, *shape[dim + 1 :])
        for i, size in enumerate(sizes)
    ]
    return (cat(pieces, dim),)


@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Split into at most `chunks` views, all of one size but perhaps the last."""
    array = array_of("chunk", input)
    length = array.shape[existing_dim("chunk", dim, array)]
    if whole_number("chunk", "chunks", chunks) < 1:
        raise RuntimeError(f"chunk: chunks must be at least 1, got {chunks}")
    return split(input, -(-length // chunks) if length else [0] * chunks, dim)


@numpy_keywords
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """A view of each slice along a dimension, without that dimension."""
    array = array_of("unbind", input)
    dim = existing_dim("unbind", dim, array)
    return tuple(piece.squeeze(dim) for piece in split(input, [1] * array.shape[dim], dim))


def repeat(self: Tensor, *listed: Sizes, repeats: Sequence[int] | None = None) -> Tensor:
    """Tile this tensor the given number of times along each dimension."""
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
