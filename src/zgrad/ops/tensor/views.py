"""Ops that show a tensor's memory in another shape or order."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, Shape, broadcast_view, restride
from zgrad.core.tape import pass_through, record
from zgrad.core.tensor import Size, Tensor
from zgrad.ops.aliasing import as_view, untracked_alias
from zgrad.ops.casts import bit_cast, contiguous
from zgrad.ops.checks import array_of, check_dtype
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import (
    Dims,
    Sizes,
    broadcasts_to,
    common_shape,
    describe_dim,
    existing_dim,
    integers,
    new_shape,
    numpy_keywords,
    one_way,
    wrap_dim,
    wrap_dims,
)


def record_view(
    op: str, array: Array, rule: Callable[..., Tensor], input: Tensor, *saved: Any
) -> Tensor:
    return as_view(record(op, array, rule, input, *saved), input)


def size(self: Tensor, dim: int | None = None) -> Any:
    """Return the shape, or the size of one dimension.

    Args:
        dim: A dimension, counted from the end if it is negative, or None for all of them.

    Returns:
        An integer, or without `dim` a `Size`, which is a tuple.

    Example:
        >>> x = zgrad.zeros(2, 3)
        >>> x.size(), x.size(-1)
        (zgrad.Size([2, 3]), 3)
    """
    return self.shape if dim is None else self._array.shape[existing_dim("size", dim, self._array)]


def stride(self: Tensor, dim: int | None = None) -> Any:
    """The step, in elements, along each dimension or along one."""
    strides = tuple(step // self._array.itemsize for step in self._array.strides)
    return strides if dim is None else strides[existing_dim("stride", dim, self._array)]


def _resolved(op: str, old: Shape, sizes: Sequence[Any]) -> Shape:
    """The shape asked for in place of `old`, with its -1 worked out."""
    shape = asked = integers(op, sizes)
    known = prod(size for size in asked if size != -1) if -1 in asked else 0
    if known > 0 and asked.count(-1) == 1:
        shape = tuple(prod(old) // known if size == -1 else size for size in asked)
    if prod(shape) != prod(old) or min(shape, default=0) < 0:
        raise RuntimeError(f"{op}: shape {list(old)} cannot become {list(asked)}")
    return shape


def _reshaped(array: Array, shape: Shape) -> Array | None:
    """A view in the new shape, if strides can describe one."""
    if array.flags.c_contiguous:
        return array.reshape(shape)
    runs: list[tuple[int, int]] = []  # the (length, stride) of each evenly spaced stretch
    for length, step in zip(array.shape, array.strides, strict=True):
        if length != 1:
            joins = runs and runs[-1][1] == length * step
            runs.append((runs.pop()[0] * length if joins else length, step))
    strides, left, step = [], 1, array.itemsize
    for length in reversed(shape):
        if left == 1 and length != 1:
            left, step = runs.pop()
        if left % length:
            return None
        strides.append(step)
        left, step = left // length, step * length
    return restride(array, shape, strides[::-1], 0)


def _reshape(op: str, input: Tensor, shape: Shape) -> Tensor:
    array = _reshaped(input._array, shape)
    if array is None:
        input = contiguous(input)
        array = input._array.reshape(shape)
    return record_view(op, array, _reshape_backward, input, input._array.shape)


def _plain_view(op: str, input: Tensor, sizes: tuple[Any, ...]) -> Tensor | None:
    """The usual case, quickly: a dense tensor, and integers that fit it."""
    array = input._array
    for size in sizes:
        if type(size) is not int or size < -1:
            return None
    if not (sizes and array.flags.c_contiguous):
        return None
    try:
        reshaped = array.reshape(sizes)
    except (ValueError, OverflowError):
        return None
    return as_view(record(op, reshaped, _reshape_backward, input, array.shape), input)


def _reshape_backward(grad: Tensor, shape: Shape) -> Tensor:
    return _reshape("reshape", grad, shape)


def reshape(input: Tensor, *sizes: Sizes, shape: Sequence[int] | None = None) -> Tensor:
    """Give the elements another shape, and keep their row-major order.

    Args:
        input: A tensor of any shape.
        *sizes: The new sizes, one by one or as a sequence. One of them may be -1, and is then
            worked out from the others.
        shape: The same sizes, given by name.

    Returns:
        A view of `input` if its strides allow one, and otherwise a copy.

    Example:
        >>> zgrad.arange(6).reshape(2, -1)
        tensor([[0, 1, 2],
                [3, 4, 5]])
    """
    array = array_of("reshape", input)
    if shape is None and (plain := _plain_view("reshape", input, sizes)) is not None:
        return plain
    resolved = _resolved("reshape", array.shape, one_way("reshape", sizes, shape))
    return _reshape("reshape", input, resolved)


def _view(op: str, input: Tensor, sizes: Sequence[Any]) -> Tensor:
    shape = _resolved(op, input._array.shape, sizes)
    array = _reshaped(input._array, shape)
    if array is None:
        raise RuntimeError(
            f"{op}: shape {list(input.shape)} with strides {list(stride(input))} cannot be viewed"
            f" as {list(shape)}; use reshape()"
        )
    return record_view(op, array, _reshape_backward, input, input._array.shape)


def view(
    self: Tensor,
    *shape: Sizes | DType,
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """See the same memory in another shape, or as another dtype.

    Unlike `reshape`, it raises if the new shape would need a copy. A view as a dtype of another
    item size puts the least significant part first on every host, so on a big-endian host it is a
    read-only copy.

    Args:
        *shape: The new sizes, one by one or as a sequence, of which one may be -1. A dtype may
            stand in their place.
        size: The same sizes, given by name.
        dtype: A dtype in which to read the same bits.

    Returns:
        A tensor that shares this one's memory.

    Example:
        >>> x = zgrad.zeros(4)
        >>> x.view(2, 2)[1] = 7
        >>> x
        tensor([0., 0., 7., 7.])
    """
    if dtype is None and size is None and (plain := _plain_view("view", self, shape)) is not None:
        return plain
    if dtype is None and not (shape and isinstance(shape[0], DType)):
        return _view("view", self, one_way("view", shape, size))
    if len(shape) != (dtype is None) or size is not None:
        raise TypeError(f"view: expected sizes or one dtype, got {shape} and dtype={dtype}")
    return bit_cast(self, check_dtype("view", dtype or shape[0]))


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """A view in `other`'s shape."""
    return _view("view_as", self, array_of("view_as", other).shape)


def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """The elements in `other`'s shape."""
    shape = _resolved("reshape_as", self._array.shape, array_of("reshape_as", other).shape)
    return _reshape("reshape_as", self, shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge a run of dimensions into one.

    Args:
        input: A tensor of any shape.
        start_dim: The first dimension to merge.
        end_dim: The last dimension to merge.

    Returns:
        A view of `input` if its strides allow one, and otherwise a copy.

    Example:
        >>> zgrad.zeros(2, 3, 4).flatten(1).shape
        zgrad.Size([2, 12])
    """
    shape = array_of("flatten", input).shape
    first, last = (wrap_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    if first == last and shape:
        return input
    merged = (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :])
    return _reshape("flatten", input, merged)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    array = array_of("unflatten", input)
    dim = existing_dim("unflatten", dim, array)
    parts = _resolved("unflatten", (array.shape[dim],), (sizes,))
    return _reshape("unflatten", input, (*array.shape[:dim], *parts, *array.shape[dim + 1 :]))


@numpy_keywords
def squeeze(input: Tensor, dim: Dims = None) -> Tensor:
    """Drop dimensions of size 1.

    Args:
        input: A tensor of any shape.
        dim: The dimension or dimensions to drop if their size is 1. The default is all of them.

    Returns:
        A view of `input`.

    Example:
        >>> x = zgrad.zeros(1, 3, 1)
        >>> x.squeeze().shape, x.squeeze(0).shape
        (zgrad.Size([3]), zgrad.Size([3, 1]))
    """
    shape = array_of("squeeze", input).shape
    dims = wrap_dims("squeeze", dim, len(shape))
    kept = tuple(size for d, size in enumerate(shape) if size != 1 or d not in dims)
    return _reshape("squeeze", input, kept)


@numpy_keywords
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size 1.

    Args:
        input: A tensor of any shape.
        dim: The place of the new dimension in the result. With -1 it comes last.

    Returns:
        A view of `input` with one more dimension.

    Example:
        >>> zgrad.tensor([1, 2]).unsqueeze(-1)
        tensor([[1],
                [2]])
    """
    shape = array_of("unsqueeze", input).shape
    dim = wrap_dim("unsqueeze", dim, len(shape) + 1)
    return _reshape("unsqueeze", input, (*shape[:dim], 1, *shape[dim:]))


def permute(input: Tensor, *listed: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """Put the dimensions in another order.

    Args:
        input: A tensor of any shape.
        *listed: For each dimension of the result, the dimension of `input` that it is. Give them
            one by one or as a sequence.
        dims: The same order, given by name.

    Returns:
        A view of `input`.

    Example:
        >>> zgrad.zeros(2, 3, 4).permute(2, 0, 1).shape
        zgrad.Size([4, 2, 3])
    """
    array = array_of("permute", input)
    order = wrap_dims("permute", integers("permute", one_way("permute", listed, dims)), array.ndim)
    if len(order) != array.ndim:
        raise RuntimeError(f"permute: {list(order)} is not an order for shape {list(array.shape)}")
    inverse = sorted(range(array.ndim), key=order.__getitem__)
    return record_view("permute", array.transpose(order), permute, input, inverse)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions.

    Args:
        input: A tensor of any shape.
        dim0: One of the dimensions.
        dim1: The other.

    Returns:
        A view of `input`.

    Example:
        >>> zgrad.tensor([[1, 2, 3], [4, 5, 6]]).transpose(0, 1)
        tensor([[1, 4],
                [2, 5],
                [3, 6]])
    """
    array = array_of("transpose", input)
    dims = wrap_dim("transpose", dim0, array.ndim), wrap_dim("transpose", dim1, array.ndim)
    swapped = array.swapaxes(*dims) if array.ndim else array.view()
    return record_view("transpose", swapped, transpose, input, *dims)


def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
    if array_of("t", input).ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {list(input.shape)}")
    return transpose(input, 0, -1)


def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    ndim = array_of("movedim", input).ndim
    sources, places = wrap_dims("movedim", source, ndim), wrap_dims("movedim", destination, ndim)
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: cannot move {source} to {destination}")
    order = [dim for dim in range(ndim) if dim not in sources]
    for place, dim in sorted(zip(places, sources, strict=True)):
        order.insert(place, dim)
    return permute(input, order)


def _expand(op: str, input: Tensor, sizes: Sequence[Any]) -> Tensor:
    array, asked = array_of(op, input), integers(op, sizes)
    new_dims = len(asked) - array.ndim
    shape = tuple(
        array.shape[d - new_dims] if size == -1 and d >= new_dims >= 0 else size
        for d, size in enumerate(asked)
    )
    if min(shape, default=0) < 0 or not broadcasts_to(array.shape, shape):
        raise RuntimeError(f"{op}: shape {list(array.shape)} does not broadcast to {list(asked)}")
    return record_view(op, broadcast_view(array, shape), pass_through, input)


def expand(self: Tensor, *sizes: Sizes, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size 1, and add leading ones, without copying anything.

    Args:
        *sizes: The new sizes, one by one or as a sequence. A size of -1 keeps the old one.
        size: The same sizes, given by name.

    Returns:
        A view in which the repeated elements share their memory.

    Example:
        >>> zgrad.tensor([[1], [2]]).expand(-1, 3)
        tensor([[1, 1, 1],
                [2, 2, 2]])
    """
    return _expand("expand", self, one_way("expand", sizes, size))


def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """Expand to `other`'s shape."""
    return _expand("expand_as", self, array_of("expand_as", other).shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """The same as `input.expand(size)`."""
    return _expand("broadcast_to", input, (size,))


def with_a_dim(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim else tensor.view(1)


def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector: a view if possible."""
    array_of("ravel", input)
    return input.contiguous().flatten()


def listed_tensors(op: str, tensors: Sequence[Any]) -> Sequence[Tensor]:
    """Tensors, whether given one by one or as a single sequence."""
    if len(tensors) == 1 and isinstance(tensors[0], tuple | list):
        tensors = tensors[0]
    for tensor in tensors:
        array_of(op, tensor)
    return tensors


def _with_dims(tensor: Tensor, ndim: int) -> Tensor:
    for dim in (0, 0, 2)[tensor.ndim : ndim]:
        tensor = tensor.unsqueeze(dim)
    return tensor


def _at_least(ndim: int, shapes: str) -> Callable[..., Any]:
    op = f"atleast_{ndim}d"

    def function(*tensors: Any) -> Any:
        views = tuple(_with_dims(tensor, ndim) for tensor in listed_tensors(op, tensors))
        return views[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else views

    function.__name__ = op
    function.__doc__ = f"Each tensor with at least {ndim} dimensions: {shapes}."
    return function


atleast_1d = _at_least(1, "() -> (1)")
atleast_2d = _at_least(2, "(n) -> (1, n)")
atleast_3d = _at_least(3, "(n) -> (1, n, 1), and (m, n) -> (m, n, 1)")


def broadcast_shapes(*shapes: Sizes) -> Size:
    """The shape that all of these broadcast to."""
    op = "broadcast_shapes"
    return Size(common_shape(op, *(new_shape(op, (shape,)) for shape in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A view of each, expanded to their common shape."""
    op = "broadcast_tensors"
    shape = common_shape(op, *(array_of(op, tensor).shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


def window_count(length: int, size: int, step: int) -> int:
    return max((length - size) // step + 1, 0)


def slide(input: Tensor, dim: int, size: int, step: int) -> Tensor:
    """Windows along `dim`, in a new last dimension. They share memory, unknown to the tape."""
    array = input._array
    shape, strides = [*array.shape, size], [*array.strides, array.strides[dim]]
    shape[dim], strides[dim] = window_count(shape[dim], size, step), strides[dim] * step
    windows = restride(array, shape, strides, 0)
    return record("unfold", windows, _overlap_and_add, input, dim, array.shape, step)


def _overlap_and_add(windows: Tensor, dim: int, shape: Shape, step: int) -> Tensor:
    wide, size = widened(windows), windows.size(-1)
    total = wide.new_zeros(shape)
    targets, sources = slide(total, dim, size, step)._array, wide._array
    for first in range(0, size if sources.size else 0, step):  # parts that do not overlap
        kernels.add_(targets[..., first : first + step], sources[..., first : first + step])
    return record("fold", total._array, slide, wide, dim, size, step)


def unfold(self: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows of `size`, `step` apart along `dimension`, in a new last dimension.

    Windows that overlap and require grad are copied, since the tape cannot follow writes to them.
    """
    dim, (size, step) = wrap_dim("unfold", dimension, self.ndim), integers("unfold", (size, step))
    if not 0 <= size <= (self.shape or (1,))[dim] or step < 1:
        raise RuntimeError(
            f"unfold: {describe_dim(dim, self.shape)} has no windows of {size}, {step} apart"
        )
    if not self.ndim:
        return self.view(1)[:size]
    windows = slide(self, dim, size, step)
    if step >= size:
        return as_view(windows, self)
    return windows.clone() if windows.requires_grad else untracked_alias(windows, self)
