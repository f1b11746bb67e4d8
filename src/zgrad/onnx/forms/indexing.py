"""Reading and writing by index."""

from typing import Any

from zgrad.backends.dtypes import bool_, int64
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import (
    as_view,
    computed,
    form,
    needs_opset,
    node,
    node_of,
    scalar,
    with_size,
)
from zgrad.onnx.nodes import Unexportable, operator_node
from zgrad.onnx.sizes import at_most, broadcast, is_symbolic, larger, same, smaller, vector
from zgrad.onnx.trace import current
from zgrad.onnx.values import is_traced, traced, written
from zgrad.ops.nn import embedding
from zgrad.ops.shapes import along
from zgrad.ops.tensor import creation, searching
from zgrad.ops.tensor.creation import as_tensor
from zgrad.ops.tensor.indexing import gathering, scattering, subscripts


def _gathered(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return node("Gather", x, index.long(), shape=with_size(x.shape, dim, *index.shape), axis=dim)


@form(gathering.narrow)
def _narrow(x: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    start = start + x.size(dim) if not is_symbolic(start) and start < 0 else start
    return as_view(x, lambda x: _sliced(x, dim, start, start + length, 1, length))


def _sliced(x: Tensor, dim: int, start: Any, end: Any, step: Any, length: Any) -> Tensor:
    if same(start, 0) and same(length, x.size(dim)):
        return x
    return node("Slice", x, [start], [end], [dim], [step], shape=with_size(x.shape, dim, length))


def _bound(given: Any, size: Any) -> Any:
    """Where a slice's bound lies. ONNX clamps as Python does, so only the shape needs this."""
    if at_most(0, given) or (not at_most(given, 0) and given >= 0):
        return smaller(given, size)
    return larger(size + given, 0) if given else 0


def _slice(x: Tensor, dim: int, part: slice) -> Tensor:
    size, step = x.size(dim), 1 if part.step is None else part.step
    start, stop = (_number(bound) for bound in (part.start, part.stop))
    first = 0 if start is None else _bound(start, size)
    length = larger((size if stop is None else _bound(stop, size)) - first, 0)
    ends = 0 if start is None else start, 2**63 - 1 if stop is None else stop
    return _sliced(x, dim, *ends, step, (length + step - 1) // step)


def _number(item: Any) -> Any:
    return item if item is None or is_symbolic(item) else int(item)


def _items(x: Tensor, index: Any) -> list[Any]:
    """None, a slice, a size or an int64 tensor, for each dimension or new one."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if isinstance(item, list | tuple) and item:
            item = creation.tensor(item)
        if not (is_symbolic(item) or (isinstance(item, Tensor) and is_traced(item))):
            item = subscripts._normalized(item)
        if isinstance(item, Tensor) and item.dtype is bool_:
            if not item.ndim:
                raise Unexportable("has no ONNX form for a mask without dimensions")
            items += item.nonzero(as_tuple=True)
        else:
            items.append(item)
    whole = [slice(None)] * (x.ndim - sum(item is not None and item is not ... for item in items))
    place = next((i for i, item in enumerate(items) if item is ...), len(items))
    return [*items[:place], *whole, *items[place + 1 :]]


def _is_pick(item: Any) -> bool:
    return isinstance(item, Tensor) and item.ndim > 0


def _indexed(x: Tensor, items: list[Any]) -> Tensor:
    dim, picks = 0, dict[int, Tensor]()
    for item in items:
        if item is None:
            x = x.unsqueeze(dim)
        elif isinstance(item, slice):
            x = _slice(x, dim, item)
        elif _is_pick(item):
            picks[dim] = item.long()
        else:
            x, dim = _gathered(x, dim, scalar(item, int64)), dim - 1
        dim += 1
    if len(picks) < 2:
        return _gathered(x, *picks.popitem()) if picks else x
    dims, shape = list(picks), broadcast(*(pick.shape for pick in picks.values()))
    places = creation.zeros(shape, dtype=int64)
    for dim, pick in picks.items():
        places = places * x.size(dim) + pick % larger(x.size(dim), 1)
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0
    together = x.movedim(dims, list(range(first, first + len(dims))))
    return _gathered(together.flatten(first, first + len(dims) - 1), first, places)


@form(subscripts.getitem)
def _getitem(x: Tensor, index: Any) -> Tensor:
    items = _items(x, index)
    if any(map(_is_pick, items)):
        return _indexed(x, items)
    return as_view(x, lambda x: _indexed(x, items))


@form(subscripts.setitem)
def _setitem(x: Tensor, index: Any, value: Any) -> None:
    target = current().writable(x)
    new = scalar(value, x.dtype) if isinstance(value, Tensor | int | float) else x.new_tensor(value)
    whole = target.snapshot()
    if isinstance(index, Tensor) and index.dtype is bool_ and not new.ndim:
        return target.write(new.where(index[(..., *[None] * (x.ndim - index.ndim))], whole))
    items = _items(x, index)
    new = new.reshape(new.shape[max(new.ndim - _indexed(whole, items).ndim, 0) :])
    return target.write(written(whole, lambda x: _indexed(x, items), new))


@form(scattering.index_put)
def _index_put(x: Tensor, indices: Any, values: Tensor, accumulate: bool) -> Tensor:
    items = _items(x, tuple(slice(None) if index is None else index for index in indices))
    return written(x, lambda x: _indexed(x, items), values, "add" if accumulate else None)


@form(subscripts.nonzero)
def _nonzero(x: Tensor, as_tuple: bool) -> Any:
    if not x.ndim:
        return x[None].nonzero(as_tuple=True) if as_tuple else x[None].nonzero()[:, :0]
    found = operator_node("NonZero", node_of(x.bool()))
    counted = operator_node("Gather", operator_node("Shape", found), vector([1]))
    count = current().size(counted, f"nonzero_{counted.digest[:6]}", None, 0)
    places = traced(found, (x.ndim, count), int64)
    return places.unbind() if as_tuple else places.t()


form(gathering.select)(lambda x, dim, index: x[along(dim % x.ndim, index)])


@form(embedding.embedding)
def _embedding(ids: Tensor, weight: Tensor, _padding: Any, max_norm: Any, *_: Any) -> Tensor:
    if max_norm is not None:
        raise Unexportable("has no ONNX form with max_norm, which changes the weights")
    return _gathered(weight, 0, ids)


@form(gathering.index_select)
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    return _gathered(x, dim % x.ndim, index.flatten()) if x.ndim else x.clone()


@form(gathering.gather)
def _gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    if not (x.ndim and index.ndim):
        return x.flatten().gather(0, index.flatten()).reshape(index.shape)
    return node("GatherElements", x, index.long(), shape=index.shape, axis=dim)


form(gathering.take)(lambda x, index: _gathered(x.flatten(), 0, index))

_REDUCTIONS = {
    "add": "add",
    "sum": "add",
    "multiply": "mul",
    "prod": "mul",
    "amax": "max",
    "amin": "min",
}


@form(scattering.scatter)
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any, value: Any, reduce: Any) -> Tensor:
    new = scalar(value if source is None else source, x.dtype)
    if not (x.ndim and index.ndim):
        return _scatter(x.flatten(), 0, index.flatten(), new, None, reduce).reshape(x.shape)
    for axis in range(new.ndim):
        new = new.narrow(axis, 0, index.size(axis))
    inputs = x, index.long(), new.expand(index.shape)
    if reduce is None:
        return node("ScatterElements", *inputs, axis=dim)
    needs_opset(18 if reduce in ("amax", "amin") else 16)
    return computed("ScatterElements", *inputs, axis=dim, reduction=_REDUCTIONS[reduce])


form(scattering.scatter_add)(lambda x, dim, index, new: x.scatter(dim, index, new, reduce="add"))


@form(scattering.scatter_reduce)
def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, new: Tensor, reduce: str, include_self: bool
) -> Tensor:
    if not include_self:  # what starts a maximum must only be no larger than the rest
        x = x.scatter(dim, index, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, new))
    if reduce != "mean":
        return _scatter(x, dim, index, new, None, reduce)
    counts = x.new_zeros(x.shape).scatter(dim, index, 1, reduce="add") + include_self
    rounding = None if x.is_floating_point() else "floor"
    return x.scatter_add(dim, index, new).div(counts.clamp(min=1), rounding_mode=rounding)


def _along(x: Tensor, dim: int, index: Tensor, new: Any, reduce: str | None = None) -> Tensor:
    return written(x, lambda x: x.index_select(dim, index), scalar(new, x.dtype), reduce)


form(scattering.index_copy, scattering.index_fill)(lambda x, d, at, new: _along(x, d, at, new))
form(scattering.index_add)(lambda x, d, at, new, alpha: _along(x, d, at, new * alpha, "add"))
form(scattering.index_copy_)(lambda x, *rest: x.copy_(x.index_copy(*rest)))
form(scattering.index_put_)(lambda x, *rest: x.copy_(x.index_put(*rest)))
form(scattering.scatter_add_)(lambda x, *rest: x.copy_(x.scatter_add(*rest)))
form(scattering.scatter_)(lambda x, *rest: x.copy_(_scatter(x, *rest)))
form(scattering.index_add_)(lambda x, *rest: x.copy_(x.index_add(*rest[:3], alpha=rest[3])))


@form(scattering.slice_scatter)
def _slice_scatter(x: Tensor, new: Tensor, dim: int, start: Any, end: Any, step: Any) -> Tensor:
    return written(x, lambda x: x[along(dim % x.ndim, slice(start, end, step))], new.to(x.dtype))


@form(scattering.select_scatter)
def _select_scatter(x: Tensor, new: Tensor, dim: int, index: Any) -> Tensor:
    return written(x, lambda x: x.select(dim, index), new.to(x.dtype))


form(searching.argwhere)(lambda x: x.nonzero())


@form(searching.searchsorted)
def _searchsorted(bounds: Tensor, x: Any, int32: bool, right: bool, side: str | None) -> Any:
    bounds, x = bounds if bounds.ndim == 1 else bounds[..., None, :], as_tensor(x)[..., None]
    places = (~(bounds > x if right or side == "right" else bounds >= x)).sum(-1)
    return places.int() if int32 else places


form(searching.bucketize)(
    lambda x, bounds, int32, right: _searchsorted(bounds, x, int32, right, None)
)


@form(searching.isin)
def _isin(x: Any, members: Any, invert: bool) -> Any:
    return (as_tensor(x)[..., None] == as_tensor(members).flatten()).any(-1) ^ invert
