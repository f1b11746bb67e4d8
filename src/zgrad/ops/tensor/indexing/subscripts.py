"""Reading and writing by index.

As in PyTorch, an index is applied in two stages: its integers, slices and Nones make a view, and
its tensors then pick from that view.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.context import context
from zgrad.backends.storage import Shape, storage_of
from zgrad.core.tape import Grads, Wanted, record, record_joint
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.aliasing import check_writable, rebase
from zgrad.ops.casts import cast
from zgrad.ops.checks import array_of, array_or_none, check_indices
from zgrad.ops.promotion import is_operand
from zgrad.ops.shapes import (
    check_broadcasts_to,
    check_index,
    common_shape,
    describe_dim,
    whole_number,
)
from zgrad.ops.tensor import creation
from zgrad.ops.tensor.elementwise.inplace import overwrite
from zgrad.ops.tensor.views import record_view

# For each leading dimension, the positions to pick, or None to keep it whole.
Picks = Sequence[Tensor | None]

_WHOLE = slice(None)


class _Index(NamedTuple):
    basic: tuple[Any, ...]
    picks: Picks


def _normalized(item: Any) -> Any:
    """One part of an index as None, Ellipsis, a slice, an int, or a tensor of int64 or bool."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, list | tuple | range | np.ndarray | bool | np.bool_):
        is_empty_list = not isinstance(item, np.ndarray) and np.size(item) == 0
        item = creation.tensor(item, dtype=dtypes.int64 if is_empty_list else None)
    if isinstance(item, Tensor):
        if item.dtype._has_gradients:
            raise IndexError(
                f"index: a tensor must hold integers or booleans, got {describe(item)}"
            )
        if item.dtype in (dtypes.bool_, dtypes.uint8):
            return item.bool()
        return item.long() if item.ndim else item.item()
    if not hasattr(item, "__index__"):
        raise IndexError(f"index: expected integers, slices, None, ... or tensors, got {item!r}")
    return item.__index__()


def _dims_used(item: Any) -> int:
    if isinstance(item, Tensor) and item.dtype is dtypes.bool_:
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _checked_slice(item: slice) -> slice:
    parts = (item.start, item.stop, item.step)
    start, stop, step = (
        x if x is None else whole_number("index", "a slice bound", x) for x in parts
    )
    if step is not None and step <= 0:
        raise ValueError(f"index: a slice's step must be positive, got {step}; flip() reverses")
    return slice(start, stop, step)


def _parse(shape: Shape, index: Any) -> _Index:
    items = [_normalized(item) for item in (index if isinstance(index, tuple) else (index,))]
    spare = len(shape) - sum(map(_dims_used, items))
    if spare < 0 or sum(item is Ellipsis for item in items) > 1:
        raise IndexError(f"index: too many indices, or two ellipses, for shape {list(shape)}")

    basic: list[Any] = []
    picks: list[Tensor | None] = []
    dim = 0
    for item in items:
        used = spare if item is Ellipsis else _dims_used(item)
        if isinstance(item, int):
            check_index("index", item, dim, shape)
            basic.append(item)
        elif not isinstance(item, Tensor):
            kept = [_WHOLE] * used if item is Ellipsis else [item and _checked_slice(item)]
            basic += kept
            picks += [None] * len(kept)
        elif item.dtype is dtypes.bool_:
            if item.shape != shape[dim : dim + used]:
                raise IndexError(
                    f"index: a mask of {describe(item)} does not fit {describe_dim(dim, shape)}"
                )
            basic += [_WHOLE] * used or [None]  # a 0-d mask picks from a new dimension
            picks += nonzero(item, as_tuple=True)
        else:
            check_indices("index", item._array, -shape[dim], shape[dim], describe_dim(dim, shape))
            basic.append(_WHOLE)
            picks.append(item)
        dim += used
    if all(pick is None for pick in picks):
        picks = []
    return _Index((*basic, ...), picks)  # the Ellipsis keeps a single element an array


def _picked_shape(shape: Shape, picks: Picks) -> Shape:
    """The picks' common shape replaces their dimensions, or comes first if those lie apart."""
    dims = [dim for dim, pick in enumerate(picks) if pick is not None]
    try:
        common = common_shape("index", *(pick._array.shape for pick in picks if pick is not None))
    except RuntimeError as error:
        raise IndexError(error) from None
    others = tuple(size for dim, size in enumerate(shape) if dim not in dims)
    place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    return others[:place] + common + others[place:]


def _slice(input: Tensor, basic: tuple[Any, ...]) -> Tensor:
    array = input._array
    return record_view("slice", array[basic], _slice_backward, input, array.shape, basic)


def _slice_backward(grad: Tensor, shape: Shape, basic: tuple[Any, ...]) -> Tensor:
    result = grad.new_zeros(shape)
    _slice(result, basic).copy_(grad)
    return result


def pick(op: str, input: Tensor, picks: Picks) -> Tensor:
    """Pick by positions that have been checked."""
    result = kernels.take(input._array, *map(array_or_none, picks))
    return record(op, result, _take_backward, input, input._array.shape, *picks)


def _take_backward(grad: Tensor, shape: Shape, *picks: Tensor | None) -> Tensor:
    return put_("index", grad.new_zeros(shape), picks, grad, accumulate=True)


def put_(op: str, target: Tensor, picks: Picks, values: Tensor, *, accumulate: bool) -> Tensor:
    """Write to, or add to, positions that have been checked."""
    check_writable(op, target, values)
    storage = storage_of(target._array)
    values, *picks = [  # type: ignore[assignment]
        x.clone() if x is not None and storage_of(x._array) is storage else x
        for x in (cast(values, target.dtype), *picks)
    ]
    kernels.put(target._array, values._array, accumulate, *map(array_or_none, picks))
    written = record_joint(op, target._array, _put_backward, (target, values), accumulate, *picks)
    return rebase(target, written)


def _put_backward(grad: Tensor, wanted: Wanted, accumulate: bool, *picks: Tensor | None) -> Grads:
    kept = grad
    if wanted[0] and not accumulate:
        kept = put_("index", grad.clone(), picks, grad.new_zeros(()), accumulate=False)
    return kept, pick("index", grad, picks) if wanted[1] else None


def getitem(self: Tensor, index: Any) -> Tensor:
    shape = self._array.shape
    if type(index) is int and shape and -shape[0] <= index < shape[0]:  # as in a loop over rows
        return _slice(self, (index, ...))
    basic, picks = _parse(shape, index)
    view = _slice(self, basic)
    if not picks:
        return view
    _picked_shape(view._array.shape, picks)
    return pick("index", view, picks)


def _fill_masked(self: Tensor, index: Any, value: Any) -> bool:
    """`self[:, mask] = number`, if it is that. It needs no positions, so a replay can do it."""
    *before, last = index if isinstance(index, tuple) and index else (index,)
    is_mask = isinstance(last, bool) or (isinstance(last, Tensor) and last.dtype is dtypes.bool_)
    if not (is_mask and is_operand(value) and all(type(item) is slice for item in before)):
        return False
    mask, view = _normalized(last), self[tuple(before)]
    number = value if isinstance(value, Tensor) else self.new_full((), value)
    rest = view.shape[len(before) :]
    if number.ndim or number.dtype is not self.dtype or mask.shape != rest[: mask.ndim]:
        return False
    mask = mask.view((*mask.shape, *[1] * (len(rest) - mask.ndim)))
    overwrite("setitem", view, number.where(mask, view))
    return True


def setitem(self: Tensor, index: Any, value: Any) -> None:
    if context.recorder is not None and _fill_masked(self, index, value):
        return
    basic, picks = _parse(self._array.shape, index)
    view = _slice(self, basic)
    shape = _picked_shape(view._array.shape, picks) if picks else view._array.shape
    if not isinstance(value, Tensor):
        value = self.new_full((), value) if is_operand(value) else self.new_tensor(value)
    while value.ndim > len(shape) and len(value) == 1:
        value = value.squeeze(0)
    check_broadcasts_to("setitem", value._array.shape, shape)
    if picks:
        put_("setitem", view, picks, value, accumulate=False)
    else:
        overwrite("setitem", view, value)


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The positions of the non-zero elements: as (count, ndim), or as a tensor for each dim."""
    array = array_of("nonzero", input)
    if as_tuple:
        return wrap(kernels.nonzero(np.atleast_1d(array))).unbind(1)
    return wrap(kernels.nonzero(array))
