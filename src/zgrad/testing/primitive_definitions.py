"""The primitives as plain loops. Each takes a framework, then the op's own arguments."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import Any

Index = tuple[int, ...]


def _indices(shape: Sequence[int]) -> Iterator[Index]:
    return itertools.product(*map(range, shape))


def _tabulated(fw: Any, shape: Sequence[int], element: Callable[[Index], Any], *inputs: Any) -> Any:
    """A tensor of `element` at each index, which depends on `inputs` even if it is empty."""
    zero = sum(x.flatten()[:0].sum().to(x.dtype) for x in inputs)
    elements = [(element(index) + zero).reshape(1) for index in _indices(shape)]
    return fw.cat([*elements, zero.expand(0)]).reshape(tuple(shape))  # type: ignore[union-attr]


def _placed(ndim: int, *parts: tuple[Sequence[int], Sequence[int]]) -> Index:
    """An index from (dims, their coordinates) pairs, with zeros for the other dims."""
    known = {dim % ndim: i for dims, at in parts for dim, i in zip(dims, at, strict=True)}
    return tuple(known.get(dim, 0) for dim in range(ndim))


def _others(ndim: int, dims: Sequence[int]) -> list[int]:
    return [dim for dim in range(ndim) if dim not in dims and dim - ndim not in dims]


def _combiner(fw: Any, reduce: str) -> Any:
    return {"sum": operator.add, "prod": operator.mul, "amax": fw.maximum, "amin": fw.minimum}[
        reduce
    ]


def dot_general(fw: Any, a: Any, b: Any, contracting: Any, batch: Any = ((), ())) -> Any:
    free_a, free_b = (_others(x.ndim, [*contracting[i], *batch[i]]) for i, x in enumerate((a, b)))
    first, second = len(batch[0]), len(batch[0]) + len(free_a)

    def element(at: Index) -> Any:
        return sum(
            a[
                _placed(
                    a.ndim, (batch[0], at[:first]), (free_a, at[first:second]), (contracting[0], k)
                )
            ]
            * b[_placed(b.ndim, (batch[1], at[:first]), (free_b, at[second:]), (contracting[1], k))]
            for k in _indices([a.shape[dim] for dim in contracting[0]])
        )

    shape = [a.shape[dim] for dim in (*batch[0], *free_a)] + [b.shape[dim] for dim in free_b]
    return _tabulated(fw, shape, element, a, b)


def _padded_layout(shape: Index, padding: Any) -> tuple[list[int], dict[Index, Index]]:
    """The padded shape, and for each place that holds an element, that element's index."""
    sizes = [a + n + max(n - 1, 0) * gap + b for n, (a, b, gap) in zip(shape, padding, strict=True)]
    return sizes, {
        tuple(a + i * (gap + 1) for i, (a, _, gap) in zip(at, padding, strict=True)): at
        for at in _indices(shape)
    }


def pad_general(fw: Any, x: Any, padding: Any, value: Any = 0) -> Any:
    shape, origins = _padded_layout(x.shape, padding)
    return _tabulated(fw, shape, lambda at: x[origins[at]] if at in origins else value, x)


def _windows(
    x: Any, window: Any, stride: Any, padding: Any, input_dilation: Any, window_dilation: Any
) -> tuple[list[int], dict[Index, list[Index]]]:
    """How many windows there are, and the indices of the elements in each."""
    stride, gaps, spacing = (v or [1] * x.ndim for v in (stride, input_dilation, window_dilation))
    edges = zip(padding or [(0, 0)] * x.ndim, gaps, strict=True)
    padded, origins = _padded_layout(x.shape, [(*pair, gap - 1) for pair, gap in edges])
    dims = range(x.ndim)
    shape = [len(range(0, padded[d] - (window[d] - 1) * spacing[d], stride[d])) for d in dims]
    places = {
        at: [tuple(at[d] * stride[d] + k[d] * spacing[d] for d in dims) for k in _indices(window)]
        for at in _indices(shape)
    }
    return shape, {at: [origins[p] for p in some if p in origins] for at, some in places.items()}


def reduce_window(
    fw: Any,
    x: Any,
    reduce: str,
    window: Any,
    stride: Any = None,
    padding: Any = None,
    input_dilation: Any = None,
    window_dilation: Any = None,
) -> Any:
    shape, members = _windows(x, window, stride, padding, input_dilation, window_dilation)
    identity = {"sum": 0, "prod": 1, "amax": -inf, "amin": inf}[reduce]

    def element(at: Index) -> Any:
        elements = [x[index] for index in members[at]]
        return functools.reduce(_combiner(fw, reduce), elements or [identity])

    return _tabulated(fw, shape, element, x)


def select_and_scatter(
    fw: Any, x: Any, source: Any, select: str, window: Any, stride: Any = None, padding: Any = None
) -> Any:
    _, members = _windows(x, window, stride, padding, None, None)
    best = max if select == "amax" else min
    chosen = {at: best(some, key=lambda i: x[i].item()) for at, some in members.items() if some}
    return _tabulated(
        fw, x.shape, lambda i: sum(source[at] for at in chosen if chosen[at] == i), source
    )
