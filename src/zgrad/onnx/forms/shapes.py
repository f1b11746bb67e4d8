"""Reshaping, joining, splitting and padding."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import (
    Shape,
    as_view,
    common_dtype,
    computed,
    form,
    listed,
    maybe_view,
    node,
    scalar,
    with_size,
)
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.sizes import at_most, broadcast, is_symbolic, larger, same, same_shape, smaller
from zgrad.ops import shapes
from zgrad.ops.shapes import along, wrap_dim, wrap_dims
from zgrad.ops.tensor import creation, diagonals, flips, joining, padding, repeats, views
from zgrad.ops.tensor.sequences import arange

form(shapes.check_broadcasts_to)(lambda *_: None)
form(shapes.broadcasts_to)(lambda *_: True)
form(shapes.common_shape)(lambda _op, each: broadcast(*each))


def _resolved(count: Any, sizes: Shape) -> list[Any]:
    known = math.prod(size for size in sizes if not same(size, -1))
    return [count // known if same(size, -1) else size for size in sizes]


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    """Where it can, it gives sizes as Reshape's 0 (as before) and -1, which need no nodes."""
    if same_shape(x.shape, shape):
        return x.clone()
    kept = [is_symbolic(a) and same(a, b) for a, b in zip(shape, x.shape, strict=False)]
    target = [0 if keeps else size for size, keeps in itertools.zip_longest(shape, kept)]
    if sum(map(is_symbolic, target)) == 1:
        target = [-1 if is_symbolic(size) else size for size in target]
    return node("Reshape", x, target, shape=shape)


def _viewed(x: Tensor, shape: Shape) -> Tensor:
    return as_view(x, lambda x: reshaped(x, shape))


@form(views.reshape)
def _reshape(x: Tensor, sizes: Shape, named: Shape | None) -> Tensor:
    return maybe_view(x, reshaped(x, _resolved(x.numel(), listed(sizes, named))))


@form(views.view)
def _view(x: Tensor, sizes: Shape, named: Shape | None) -> Tensor:
    if any(isinstance(size, DType) for size in sizes):
        raise Unexportable("has no ONNX form for a change of dtype")
    return _viewed(x, _resolved(x.numel(), listed(sizes, named)))


form(views.view_as)(lambda x, other: x.view(other.shape))
form(views.reshape_as)(lambda x, other: x.reshape(other.shape))
form(views._reshape)(lambda _op, x, shape: x.reshape(shape))


@form(views.unflatten)
def _unflatten(x: Tensor, dim: int, sizes: Shape) -> Tensor:
    return _viewed(x, with_size(x.shape, dim, *_resolved(x.size(dim), sizes)))


@form(views.unsqueeze)
def _unsqueeze(x: Tensor, dim: int) -> Tensor:
    dim %= x.ndim + 1
    shape = (*x.shape[:dim], 1, *x.shape[dim:])
    return as_view(x, lambda x: node("Unsqueeze", x, [dim], shape=shape))


@form(views.squeeze)
def _squeeze(x: Tensor, dim: Any) -> Tensor:
    """A dynamic axis stays, as it must for the result to have one rank."""
    dims = [d for d in wrap_dims("squeeze", dim, x.ndim) if same(x.size(d), 1)]
    shape = [size for d, size in enumerate(x.shape) if d not in dims]
    return as_view(x, lambda x: node("Squeeze", x, dims, shape=shape) if dims else x)


@form(views.permute)
def _permute(x: Tensor, dims: Shape, named: Shape | None) -> Tensor:
    order = [dim % x.ndim for dim in listed(dims, named)]
    shape, moves = [x.size(dim) for dim in order], order != sorted(order)
    return as_view(x, lambda x: node("Transpose", x, shape=shape, perm=order) if moves else x)


@form(views.transpose)
def _transpose(x: Tensor, first: int, second: int) -> Tensor:
    first, second = (wrap_dim("transpose", dim, x.ndim) for dim in (first, second))
    return x.permute([{first: second, second: first}.get(dim, dim) for dim in range(x.ndim)])


@form(views._expand)
def _expand(_op: str, x: Tensor, sizes: Shape) -> Tensor:
    sizes = listed(sizes)
    shape = [x.size(d) if same(n, -1) else n for d, n in enumerate(sizes, -len(sizes))]
    grows = not same_shape(shape, x.shape)
    return as_view(x, lambda x: node("Expand", x, shape, shape=shape) if grows else x)


@form(views.unfold)
def _unfold(x: Tensor, dim: int, size: Any, step: Any) -> Any:
    if not x.ndim:
        return NotImplemented
    dim %= x.ndim
    places = arange((x.size(dim) - size) // step + 1)[:, None] * step + arange(size)
    return as_view(x, lambda x: x[along(dim, places)].movedim(dim + 1, -1))


@form(joining.cat)
def _cat(tensors: Sequence[Tensor], dim: int) -> Tensor:
    dtype = common_dtype(*tensors)
    parts = [x.to(dtype) for x in tensors if not same_shape(x.shape, (0,))] or [
        tensors[0].to(dtype)
    ]
    shape = with_size(parts[0].shape, dim, sum(x.size(dim) for x in parts))
    return node("Concat", *parts, shape=shape, axis=dim % len(shape))


form(joining.stack)(lambda tensors, dim: _cat([x.unsqueeze(dim) for x in tensors], dim))
form(joining.unbind)(lambda x, dim: tuple(x.select(dim, i) for i in range(x.size(dim))))


def _pieces(x: Tensor, ends: Sequence[Any], dim: int) -> tuple[Tensor, ...]:
    return tuple(x.narrow(dim, start, end - start) for start, end in itertools.pairwise([0, *ends]))


@form(joining.split)
def _split(x: Tensor, sizes: Any, dim: int, named: Any) -> tuple[Tensor, ...]:
    sizes, whole = named if sizes is None else sizes, x.size(dim)
    if isinstance(sizes, Sequence):
        return _pieces(x, list(itertools.accumulate(sizes)), dim)
    count = 1 if same(whole, 0) else -(-whole // sizes)
    return _pieces(x, [smaller(sizes * (i + 1), whole) for i in range(count)], dim)


@form(joining.chunk)
def _chunk(x: Tensor, chunks: int, dim: int) -> tuple[Tensor, ...]:
    if same(whole := x.size(dim), 0):
        return _pieces(x, [0] * chunks, dim)
    return _split(x, -(-whole // chunks), dim, None)


@form(repeats.repeat)
def _repeat(x: Tensor, counts: Shape, named: Shape | None) -> Tensor:
    counts = listed(counts, named)
    x = x[(None,) * (len(counts) - x.ndim)]
    return node("Tile", x, counts, shape=[n * m for n, m in zip(x.shape, counts, strict=True)])


@form(repeats.tile)
def _tile(x: Tensor, counts: Shape, named: Shape | None) -> Tensor:
    counts = listed(counts, named)
    return x.repeat([1] * (x.ndim - len(counts)) + counts)


@form(repeats.repeat_interleave)
def _repeat_interleave(x: Tensor, count: Any, dim: int | None, _size: Any) -> Any:
    if not isinstance(count, int):
        return NotImplemented
    x, dim = (x.flatten(), 0) if dim is None else (x, dim % x.ndim)
    copies = x.unsqueeze(dim + 1).expand(with_size(x.shape, dim, x.size(dim), count))
    return copies.flatten(dim, dim + 1).clone()


@form(flips.flip)
def _flip(x: Tensor, dims: Shape, named: Shape | None) -> Tensor:
    axes = wrap_dims("flip", listed(dims, named), x.ndim)
    starts, ends, steps = ([bound] * len(axes) for bound in (-1, -(2**63) + 1, -1))
    return node("Slice", x, starts, ends, axes, steps) if axes else x.clone()


@form(flips.roll)
def _roll(x: Tensor, shifts: Any, dims: Any) -> Tensor:
    if dims is None:
        return _roll(x.flatten(), shifts, 0).reshape(x.shape)
    for shift, dim in zip(listed([shifts]), listed([dims]), strict=True):
        x = x.index_select(dim, (arange(size := x.size(dim)) - shift) % larger(size, 1))
    return x


@form(diagonals.diagonal)
def _diagonal(x: Tensor, offset: Any, first: int, second: int) -> Tensor:
    row, column = larger(-offset, 0), larger(offset, 0)
    places = arange(larger(smaller(x.size(first) - row, x.size(second) - column), 0))
    return as_view(
        x, lambda x: x.movedim((first, second), (-2, -1))[..., places + row, places + column]
    )


@form(diagonals.diag_embed)
def _diag_embed(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    rows = padding.pad(x, (max(-offset, 0), max(offset, 0)))[..., None]
    square = rows.expand(*rows.shape[:-1], rows.size(-2))
    is_off = diagonals.diagonal_numbers("diag_embed", square) != offset
    return square.masked_fill(is_off, 0).movedim((-2, -1), (first, second))


@form(padding.pad)
def _pad(x: Tensor, amounts: Shape, mode: str, value: Any) -> Tensor:
    if not amounts:
        return x.clone()
    before, after = ([0] * x.ndim + list(amounts[start::-2]) for start in (-2, -1))
    before, after = before[len(before) - x.ndim :], after[len(after) - x.ndim :]
    if mode == "constant":
        shape = [sum(parts) for parts in zip(before, x.shape, after, strict=True)]
        cropped = zip(before, x.shape, after, strict=True)
        if any(at_most(n + smaller(a, 0) + smaller(b, 0), 0) for a, n, b in cropped):
            return creation.full(shape, value or 0, dtype=x.dtype)
        return computed("Pad", x, before + after, scalar(value or 0, x.dtype), shape=shape)
    for dim in range(x.ndim - len(amounts) // 2, x.ndim):
        size = x.size(dim)
        places = arange(before[dim] + size + after[dim]) - before[dim]
        if mode == "circular":  # around what is left after cropping
            first = larger(-before[dim], 0)
            places = (places - first) % (size - first + smaller(after[dim], 0)) + first
        elif mode == "reflect":
            places = size - 1 - (size - 1 - places.abs()).abs()
        x = x.index_select(dim, places.clamp(0, size - 1))
    return x
