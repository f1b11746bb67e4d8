"""Joining and splitting tensors. Each is the other's gradient."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, Shape, empty
from zgrad.core.tape import Grads, Wanted, record_fork, record_joint
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.aliasing import as_view
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import Sizes, existing_dim, integers, numpy_keywords, whole_number, wrap_dim
from zgrad.ops.tensor.views import atleast_1d, atleast_2d, atleast_3d, listed_tensors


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
    """Join tensors along a dimension that they already have.

    Args:
        tensors: A sequence of tensors whose shapes differ only along `dim`.
        dim: The dimension to join along.

    Returns:
        A new tensor, whose size along `dim` is the sum of theirs.

    Example:
        >>> zgrad.cat([zgrad.zeros(2, 1), zgrad.ones(2, 2)], dim=1)
        tensor([[0., 1., 1.],
                [0., 1., 1.]])
    """
    shapes = _shapes_of("cat", tensors)
    if () in shapes:
        raise RuntimeError(f"cat: tensor {shapes.index(())} has no dimension to join; use stack()")
    dtype = functools.reduce(dtypes.promote_types, (tensor.dtype for tensor in tensors))
    # As in PyTorch, a tensor of shape (0,) may join anything.
    parts = [tensor for tensor in tensors if tensor._array.shape != (0,)] or tensors
    first = parts[0]._array.shape
    dim = wrap_dim("cat", dim, len(first))
    others = first[:dim] + first[dim + 1 :]
    for shape in (part._array.shape for part in parts):
        if len(shape) != len(first) or shape[:dim] + shape[dim + 1 :] != others:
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
    """Join tensors of one shape along a new dimension.

    Args:
        tensors: A sequence of tensors of the same shape.
        dim: The place of the new dimension in the result.

    Returns:
        A new tensor, whose size along `dim` is `len(tensors)`.

    Example:
        >>> zgrad.stack([zgrad.tensor([1, 2]), zgrad.tensor([3, 4])])
        tensor([[1, 2],
                [3, 4]])
    """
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
    """Cut a tensor into consecutive pieces of given sizes.

    Args:
        tensor: A tensor with at least one dimension.
        split_size_or_sections: The size of every piece but perhaps the last, or a list of sizes
            that add up to the whole.
        dim: The dimension to cut along.
        split_size: Another name for `split_size_or_sections`.

    Returns:
        A tuple of views.

    Example:
        >>> zgrad.arange(5).split(2)
        (tensor([0, 1]), tensor([2, 3]), tensor([4]))
        >>> zgrad.arange(5).split([1, 4])
        (tensor([0]), tensor([1, 2, 3, 4]))
    """
    if (split_size is None) == (split_size_or_sections is None):
        raise TypeError("split: expected either split_size_or_sections or split_size")
    array = array_of("split", tensor)
    asked = split_size_or_sections if split_size is None else split_size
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
    """Cut a tensor into pieces that are all of one size, but for perhaps the last.

    Args:
        input: A tensor with at least one dimension.
        chunks: The most pieces to make. Their size is rounded up, so there may be fewer.
        dim: The dimension to cut along.

    Returns:
        A tuple of views.

    Example:
        >>> zgrad.arange(5).chunk(2)
        (tensor([0, 1, 2]), tensor([3, 4]))
    """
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


def _stacker(
    op: str, shaped: Callable[[Tensor], Tensor], dim: int, summary: str
) -> Callable[[Sequence[Tensor]], Tensor]:
    def join(tensors: Sequence[Tensor]) -> Tensor:
        if not isinstance(tensors, tuple | list) or not tensors:
            raise TypeError(f"{op}: expected a list or tuple of at least one tensor")
        parts = [shaped(tensor) for tensor in listed_tensors(op, (tensors,))]
        try:
            return cat(parts, min(dim, parts[0].ndim - 1))
        except RuntimeError as error:
            raise RuntimeError(f"{op}:{str(error).partition(':')[2]}") from None

    join.__name__, join.__doc__ = op, summary
    return join


def _as_columns(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim > 1 else tensor.reshape(tensor.numel(), 1)


hstack = _stacker("hstack", atleast_1d, 1, "Join vectors end to end, or others along dim 1.")
vstack = _stacker("vstack", atleast_2d, 0, "Join along dim 0, taking vectors as rows.")
dstack = _stacker("dstack", atleast_3d, 2, "Join along dim 2, after `atleast_3d`.")
column_stack = _stacker("column_stack", _as_columns, 1, "Join along dim 1, vectors as columns.")


def tensor_split(
    input: Tensor, indices_or_sections: Sizes | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views along `dim`: a given number, as equal as can be; or cut at the given indices."""
    op = "tensor_split"
    dim = existing_dim(op, dim, array_of(op, input))
    how: Any = indices_or_sections
    how = how.tolist() if isinstance(how, Tensor) else how
    cuts = integers(op, (how,))
    if isinstance(how, tuple | list):
        edges = itertools.pairwise((0, *cuts, None))
        return tuple(input[(*[slice(None)] * dim, slice(*edge))] for edge in edges)
    if how < 1:
        raise RuntimeError(f"{op}: cannot split {describe(input)} into {how} sections")
    size, longer = divmod(input.size(dim), how)
    return input.split([size + (i < longer) for i in range(how)], dim)


def _split_evenly(op: str, input: Tensor, how: Sizes, dim: int) -> tuple[Tensor, ...]:
    size, cuts = input.size(existing_dim(op, dim, input._array)), integers(op, (how,))
    if not isinstance(how, tuple | list) and (cuts[0] < 1 or size % cuts[0]):
        raise RuntimeError(f"{op}: cannot split {describe(input)} into {how} equal sections")
    return tensor_split(input, how, dim)


def hsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 1, or along a vector. Sections must be equal."""
    dim = int(array_of("hsplit", input).ndim > 1)
    return _split_evenly("hsplit", input, indices_or_sections, dim)


def vsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 0 of at least a matrix. Sections must be equal."""
    existing_dim("vsplit", 1, array_of("vsplit", input))
    return _split_evenly("vsplit", input, indices_or_sections, 0)


def dsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """`tensor_split` along dim 2. Sections must be equal."""
    return _split_evenly("dsplit", input, indices_or_sections, 2)
