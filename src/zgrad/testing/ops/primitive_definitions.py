"""The primitives as plain loops. Each takes a framework, then the op's own arguments."""

import functools
import operator
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

import numpy as np

Index = tuple[int, ...]


def _tabulated(fw: Any, shape: Sequence[int], element: Callable[[Index], Any], *inputs: Any) -> Any:
    """A tensor of `element` at each index, which depends on `inputs` even if it is empty."""
    zero = sum(x.flatten()[:0].sum().to(x.dtype) for x in inputs)
    elements = [(element(index) + zero).reshape(1) for index in np.ndindex(*shape)]
    return fw.cat([*elements, zero.expand(0)]).reshape(tuple(shape))  # type: ignore[union-attr]


def _placed(ndim: int, *parts: tuple[Sequence[int], Sequence[int]]) -> Index:
    """An index from (dims, their coordinates) pairs, with zeros for the other dims."""
    known = {dim % ndim: i for dims, at in parts for dim, i in zip(dims, at, strict=True)}
    return tuple(known.get(dim, 0) for dim in range(ndim))


def _others(ndim: int, dims: Sequence[int]) -> list[int]:
    return [dim for dim in range(ndim) if dim not in dims and dim - ndim not in dims]


def _combiner(fw: Any, reduce: str) -> Any:
    by_name = {"sum": operator.add, "prod": operator.mul, "amax": fw.maximum, "amin": fw.minimum}
    return by_name[reduce]


def dot_general(fw: Any, a: Any, b: Any, contracting: Any, batch: Any = ((), ())) -> Any:
    free_a, free_b = (_others(x.ndim, [*contracting[i], *batch[i]]) for i, x in enumerate((a, b)))
    first, second = len(batch[0]), len(batch[0]) + len(free_a)

    def term(at: Index, k: Index) -> Any:
        i = _placed(a.ndim, (batch[0], at[:first]), (free_a, at[first:second]), (contracting[0], k))
        j = _placed(b.ndim, (batch[1], at[:first]), (free_b, at[second:]), (contracting[1], k))
        return a[i] * b[j]

    summed = list(np.ndindex(*[a.shape[dim] for dim in contracting[0]]))

    shape = [a.shape[dim] for dim in (*batch[0], *free_a)] + [b.shape[dim] for dim in free_b]
    return _tabulated(fw, shape, lambda at: sum(term(at, k) for k in summed), a, b)


def _padded_layout(shape: Index, padding: Any) -> tuple[list[int], dict[Index, Index]]:
    """The padded shape, and for each place that holds an element, that element's index."""
    sizes = [a + n + max(n - 1, 0) * gap + b for n, (a, b, gap) in zip(shape, padding, strict=True)]
    return sizes, {
        tuple(a + i * (gap + 1) for i, (a, _, gap) in zip(at, padding, strict=True)): at
        for at in np.ndindex(*shape)
    }


def pad_general(fw: Any, x: Any, padding: Any, value: Any = 0) -> Any:
    shape, origins = _padded_layout(x.shape, padding)
    return _tabulated(fw, shape, lambda at: x[origins[at]] if at in origins else value, x)


def _windows(
    x: Any,
    window: Any,
    stride: Any = None,
    padding: Any = None,
    input_dilation: Any = None,
    window_dilation: Any = None,
) -> tuple[list[int], dict[Index, list[Index]]]:
    """How many windows there are, and the indices of the elements in each."""
    stride, gaps, spacing = (v or [1] * x.ndim for v in (stride, input_dilation, window_dilation))
    edges = zip(padding or [(0, 0)] * x.ndim, gaps, strict=True)
    padded, origins = _padded_layout(x.shape, [(*pair, gap - 1) for pair, gap in edges])
    dims = range(x.ndim)
    shape = [len(range(0, padded[d] - (window[d] - 1) * spacing[d], stride[d])) for d in dims]
    places = {
        at: [
            tuple(at[d] * stride[d] + k[d] * spacing[d] for d in dims) for k in np.ndindex(*window)
        ]
        for at in np.ndindex(*shape)
    }
    return shape, {at: [origins[p] for p in some if p in origins] for at, some in places.items()}


def reduce_window(fw: Any, x: Any, reduce: str, window: Any, *options: Any, **named: Any) -> Any:
    if reduce == "mean":
        return reduce_window(fw, x, "sum", window, *options, **named) / prod(window)
    shape, members = _windows(x, window, *options, **named)
    identity = {"sum": 0, "prod": 1, "amax": -inf, "amin": inf}[reduce]

    def element(at: Index) -> Any:
        elements = [x[index] for index in members[at]]
        return functools.reduce(_combiner(fw, reduce), elements or [identity])

    return _tabulated(fw, shape, element, x)


def select_and_scatter(fw: Any, x: Any, source: Any, select: str, *rest: Any, **named: Any) -> Any:
    _, members = _windows(x, *rest, **named)
    best = max if select == "amax" else min
    chosen = {at: best(some, key=lambda i: x[i].item()) for at, some in members.items() if some}
    return _tabulated(
        fw, x.shape, lambda i: sum(source[at] for at in chosen if chosen[at] == i), source
    )


def _clamped(start: Any, size: int, whole: int) -> int:
    return min(max(int(start), 0), whole - size)


def dynamic_slice(fw: Any, x: Any, starts: Any, sizes: Any) -> Any:
    first = [*map(_clamped, starts, sizes, x.shape)]
    return _tabulated(fw, sizes, lambda at: x[tuple(map(operator.add, first, at))], x)


def dynamic_update_slice(fw: Any, x: Any, update: Any, starts: Any) -> Any:
    first = [*map(_clamped, starts, update.shape, x.shape)]
    new = {tuple(map(operator.add, first, at)): update[at] for at in np.ndindex(*update.shape)}
    return _tabulated(fw, x.shape, lambda at: new.get(at, x[at]), x, update)


class _Slices:
    """How the elements of a gather's result, or of a scatter's updates, lie in the input."""

    def __init__(
        self,
        x: Any,
        starts: Any,
        start_dims: Any,
        slice_dims: Any,
        collapsed_dims: Any = (),
        index_dim: int = -1,
    ) -> None:
        self.vectors = (
            starts[..., None] if index_dim == starts.ndim else starts.movedim(index_dim, -1)
        )
        self.ndim, self.start_dims, self.slice_dims = x.ndim, start_dims, slice_dims
        self.kept_dims = _others(x.ndim, collapsed_dims)
        self.batch_dims = _others(self.vectors.ndim - 1 + len(slice_dims), slice_dims)

    def start(self, at: Index) -> Index:
        vector = self.vectors[tuple(at[dim] for dim in self.batch_dims)]
        return _placed(self.ndim, (self.start_dims, vector.tolist()))

    def offset(self, at: Index) -> Index:
        return _placed(self.ndim, (self.kept_dims, [at[dim] for dim in self.slice_dims]))


def gather_slices(fw: Any, x: Any, starts: Any, sizes: Any, **layout: Any) -> Any:
    slices = _Slices(x, starts, **layout)
    shape = _placed(
        len(slices.batch_dims) + len(slices.slice_dims),
        (slices.batch_dims, slices.vectors.shape[:-1]),
        (slices.slice_dims, [sizes[dim] for dim in slices.kept_dims]),
    )

    def element(at: Index) -> Any:
        first = map(_clamped, slices.start(at), sizes, x.shape)
        return x[tuple(map(operator.add, first, slices.offset(at)))]

    return _tabulated(fw, shape, element, x)


def scatter_slices(fw: Any, x: Any, starts: Any, updates: Any, reduce: str, **layout: Any) -> Any:
    slices = _Slices(x, starts, **layout)
    reach = slices.offset(tuple(size - 1 for size in updates.shape))
    result = {at: x[at] for at in np.ndindex(*x.shape)}
    for at in np.ndindex(*updates.shape):
        first = slices.start(at)
        if first in result and tuple(map(operator.add, first, reach)) in result:
            place = tuple(map(operator.add, first, slices.offset(at)))
            result[place] = _combiner(fw, reduce)(result[place], updates[at])
    return _tabulated(fw, x.shape, result.__getitem__, x, updates)


def set_rows(fw: Any, x: Any, index: Any, rows: Any) -> Any:
    index = index.expand(rows.shape[:-1])
    new = {(*at[:-2], int(index[at[:-1]]), at[-1]): rows[at] for at in np.ndindex(*rows.shape)}
    return _tabulated(fw, x.shape, lambda at: new.get(at, x[at]), x, rows)


def strided_update(
    fw: Any, x: Any, src: Any, stride: Any, offset: int = 0, accumulate: bool = False
) -> Any:
    flat = [x[at] for at in np.ndindex(*x.shape)]
    for at in np.ndindex(*src.shape):
        place = offset + sum(map(operator.mul, at, stride))
        flat[place] = flat[place] + src[at] if accumulate else src[at]
    return _tabulated(fw, [len(flat)], lambda at: flat[at[0]], x, src).reshape(x.shape)


def mask_above_diagonal(fw: Any, x: Any, diagonal: int = 0, value: float = -inf) -> Any:
    return _tabulated(fw, x.shape, lambda at: value if at[-1] > at[-2] + diagonal else x[at], x)


def broadcast_in_dim(fw: Any, x: Any, size: Any, dims: Any) -> Any:
    return _tabulated(
        fw, size, lambda at: x[tuple(map(operator.mod, (at[d] for d in dims), x.shape))], x
    )


def sum_tiles(fw: Any, x: Any, size: Any) -> Any:
    def within_tile(at: Index) -> Index:
        return tuple(map(operator.mod, at[x.ndim - len(size) :], size))

    return _tabulated(
        fw, size, lambda at: sum(x[i] for i in np.ndindex(*x.shape) if within_tile(i) == at), x
    )


def iota(fw: Any, size: Any, dim: int, dtype: Any = None) -> Any:
    return fw.tensor([at[dim] for at in np.ndindex(*size)], dtype=dtype or fw.int64).reshape(size)


def optimization_barrier(_fw: Any, *tensors: Any) -> Any:
    return tuple(x.clone() for x in tensors)


def scheduling_barrier(_fw: Any, x: Any, *_dependencies: Any) -> Any:
    return x.clone()
