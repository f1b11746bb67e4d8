"""Rolling, tiling, stacking and splitting, in NumPy's manner."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.autograd.ops.checks import (
    array_of,
    check_choice,
    check_same_dtype,
    common_shape,
    existing_dim,
    integers,
    new_shape,
    one_way,
    wrap_dims,
)
from zgrad.autograd.ops.creation import Sizes, as_tensor
from zgrad.autograd.ops.joining import cat, stack
from zgrad.autograd.tensor import Size, Tensor, describe
from zgrad.backends import dtypes


def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    """Move the elements forwards along `dims`, or in row-major order, wrapping round the end."""
    array, amounts = array_of("roll", input), integers("roll", (shifts,))
    axes = () if dims is None else integers("roll", (dims,))
    if len(amounts) != (len(axes) or 1):
        raise RuntimeError(f"roll: expected a shift for each dim, got {shifts} and {dims}")
    if not axes:
        return roll(input.flatten(), amounts, 0).view(input.shape)
    for shift, dim in zip(amounts, [existing_dim("roll", d, array) for d in axes], strict=True):
        size = input.size(dim)
        wrapped = shift % max(size, 1)
        input = cat(input.split([size - wrapped, wrapped], dim)[::-1], dim)
    return input


def tile(input: Tensor, *listed: Sizes, dims: Sequence[int] | None = None) -> Tensor:
    """Repeat the whole tensor the given number of times along each of its last dimensions."""
    counts = new_shape("tile", one_way("tile", listed, dims))
    return input.repeat((1,) * (array_of("tile", input).ndim - len(counts)) + counts)


def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector: a view if possible."""
    array_of("ravel", input)
    return input.contiguous().flatten()


def _flipper(op: str, dim: int) -> Callable[[Tensor], Tensor]:
    def flipped(input: Tensor) -> Tensor:
        existing_dim(op, dim, array_of(op, input))
        return input.flip(dim)

    flipped.__name__, flipped.__doc__ = op, f"A copy, reversed along dim {dim}."
    return flipped


flipud = _flipper("flipud", 0)
fliplr = _flipper("fliplr", 1)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy, turned by `k` quarters from the first of `dims` towards the second."""
    plane = wrap_dims("rot90", dims, array_of("rot90", input).ndim)
    if len(plane) != 2:
        raise RuntimeError(f"rot90: expected two dims of {describe(input)}, got {dims}")
    (turns,) = integers("rot90", (k,))
    flipped = input.flip([(), plane[1:], plane, plane[:1]][turns % 4])
    return flipped.transpose(*plane) if turns % 2 else flipped


def _listed(op: str, tensors: Sequence[Any]) -> Sequence[Tensor]:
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
        views = tuple(_with_dims(tensor, ndim) for tensor in _listed(op, tensors))
        return views[0] if len(tensors) == 1 and isinstance(tensors[0], Tensor) else views

    function.__name__ = op
    function.__doc__ = f"Each tensor with at least {ndim} dimensions: {shapes}."
    return function


atleast_1d = _at_least(1, "() -> (1)")
atleast_2d = _at_least(2, "(n) -> (1, n)")
atleast_3d = _at_least(3, "(n) -> (1, n, 1), and (m, n) -> (m, n, 1)")


def _stacker(
    op: str, shaped: Callable[[Tensor], Tensor], dim: int, summary: str
) -> Callable[[Sequence[Tensor]], Tensor]:
    def join(tensors: Sequence[Tensor]) -> Tensor:
        if not isinstance(tensors, tuple | list) or not tensors:
            raise TypeError(f"{op}: expected a list or tuple of at least one tensor")
        parts = [shaped(tensor) for tensor in _listed(op, (tensors,))]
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


def broadcast_shapes(*shapes: Sizes) -> Size:
    """The shape that all of these broadcast to."""
    op = "broadcast_shapes"
    return Size(common_shape(op, *(new_shape(op, (shape,)) for shape in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """A view of each, expanded to their common shape."""
    op = "broadcast_tensors"
    shape = common_shape(op, *(array_of(op, tensor).shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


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
    grids = _grids("meshgrid", _listed("meshgrid", tensors))
    swap = indexing == "xy" and len(grids) > 1
    return tuple(grid.transpose(0, 1) for grid in grids) if swap else grids


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to choose an element from each vector. One vector stays as it is."""
    grids = _grids("cartesian_prod", _listed("cartesian_prod", tensors))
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
