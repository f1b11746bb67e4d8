"""Sparse tensors in coordinate form: a column of indices for each stored entry.

Three ops are on the tape: `assemble`, `coalesce` and `values`. Every other is a dense op on the
values. So a sparse tensor's gradient is sparse too, and lies where its entries do.
"""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NoReturn

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.callers import calling_op
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array, Shape, broadcast_view
from zgrad.core.interop import values_of
from zgrad.core.pickling import Memo, attributes_of
from zgrad.core.printing import represent_sparse
from zgrad.core.tape import UnaryNode, pass_through, record, recorded_parents
from zgrad.core.tensor import Size, Tensor, describe, layout
from zgrad.ops.aliasing import untracked_alias
from zgrad.ops.shapes import existing_dim
from zgrad.ops.tensor.creation import from_values
from zgrad.ops.tensor.elementwise.complex_numbers import view_as_real
from zgrad.ops.tensor.indexing.rows import add_rows
from zgrad.ops.tensor.joining import cat


class _SparseNode(UnaryNode):
    __slots__ = ()
    takes_sparse = True


class SparseTensor(Tensor):
    """ops/sparse/coo_ops.py adds its arithmetic. An op that needs a dense array refuses it."""

    _index: Tensor  # (sparse dims, entries), of int64
    _entries: Tensor  # (entries, *dense dims), with no history
    _shape: Shape
    _coalesced: bool  # whether the indices are in order, with none repeated

    _internals = ("_leaf", "_index", "_entries", "_shape", "_coalesced")
    is_sparse = True
    layout = layout.sparse_coo

    @property
    def _array(self) -> NoReturn:  # type: ignore[override]
        raise NotImplementedError(
            f"{calling_op('sparse')}: not defined for a sparse tensor, got {describe(self)};"
            " use to_dense()"
        )

    @property
    def _meta(self) -> Array:
        return broadcast_view(self._entries.new_zeros(())._array, self._shape)

    @property
    def shape(self) -> Size:
        return Size(self._shape)

    @property
    def dtype(self) -> DType:
        return self._entries.dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, data: Tensor) -> None:
        if not isinstance(data, SparseTensor) or self.requires_grad:
            raise RuntimeError("data: a sparse tensor takes sparse data, unless it requires grad")
        self._become(data)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self._shape[existing_dim("size", dim, self._meta)]

    def numel(self) -> int:
        return prod(self._shape)

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_complex(self) -> bool:
        return self.dtype.is_complex

    def __len__(self) -> int:
        return len(self._meta)

    def __repr__(self) -> str:
        return represent_sparse(self)

    def __reduce__(self) -> tuple[Any, ...]:
        parts = self._index, self._entries, self._shape, self._coalesced, self.requires_grad
        return _rebuild, parts, attributes_of(self) or None

    def _copy_values(self, memo: Memo) -> Tensor:
        index, entries = (part._copy_values(memo) for part in (self._index, self._entries))
        return assemble(index, entries, self._shape, self._coalesced)

    def sparse_dim(self) -> int:
        return len(self._index)

    def _nnz(self) -> int:
        return len(self._entries)

    def _indices(self) -> Tensor:
        return self._index.detach()

    def _values(self) -> Tensor:
        return self._entries.detach()

    def is_coalesced(self) -> bool:
        return self._coalesced

    def indices(self) -> Tensor:
        self._check_coalesced("indices")
        return self._indices()

    def values(self) -> Tensor:
        self._check_coalesced("values")
        values = record("values", self._entries._array, _scattered, self, self._index, self._shape)
        return untracked_alias(values, self)

    def _check_coalesced(self, op: str) -> None:
        if not self._coalesced:
            raise RuntimeError(f"{op}: the tensor is uncoalesced; call coalesce() first")

    def coalesce(self) -> SparseTensor:
        if self._coalesced:
            return self
        _, first, places = np.unique(self._keys(), return_index=True, return_inverse=True)
        dense_shape = self._entries.shape[1:]
        rows = self._entries.reshape(self._nnz(), prod(dense_shape))
        sums = add_rows(rows, from_values(places, dtypes.int64), len(first))
        index = self._index[:, from_values(first, dtypes.int64)]
        result = assemble(index, sums.view(len(first), *dense_shape), self._shape, True)
        return _recorded("coalesce", result, pass_through, self)

    def _keys(self) -> Array:
        return flat_positions(self._index, self._shape)

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> SparseTensor:
        """A linear `function` of the entries, which unless it is recorded need not be merged."""
        source = self.coalesce() if recorded_parents((self,)) else self
        entries = source.values() if source._coalesced else source._entries
        return assemble(source._index, function(entries), self._shape, source._coalesced)

    def _become(self, other: SparseTensor) -> SparseTensor:
        self._index, self._entries = other._index, other._entries
        self._shape, self._coalesced = other._shape, other._coalesced
        return self

    def detach(self) -> SparseTensor:
        return assemble(self._index, self._entries, self._shape, self._coalesced)

    def clone(self) -> SparseTensor:  # type: ignore[override]
        result = assemble(self._index.clone(), self._entries.clone(), self._shape, self._coalesced)
        return _recorded("clone", result, pass_through, self)

    def to(self, *targets: Any, **options: Any) -> SparseTensor:
        if self._entries[:0].to(*targets, **options).dtype is self.dtype:
            return self.clone() if options.get("copy") else self
        return self._mapped(lambda entries: entries.to(*targets, **options))

    def conj(self) -> SparseTensor:
        return self._mapped(Tensor.conj) if self.is_complex() else self

    def to_dense(self) -> Tensor:
        merged, dims = self.coalesce(), self.sparse_dim()
        rows = merged.values().reshape(merged._nnz(), prod(self._shape[dims:]))
        keys = from_values(merged._keys(), dtypes.int64)
        return add_rows(rows, keys, prod(self._shape[:dims])).view(self._shape)


def assemble(index: Tensor, values: Tensor, shape: Shape, coalesced: bool = False) -> SparseTensor:
    """A sparse tensor over indices that have been checked. Gradients pass to `values`."""
    result = object.__new__(SparseTensor)
    result._node = result._grad = result._view = None
    result._index, result._entries = index, values.detach()
    result._shape, result._coalesced = tuple(shape), coalesced or len(values) < 2
    return _recorded("sparse_coo_tensor", result, entries_at, values, index)


def _scattered(grad: Tensor, index: Tensor, shape: Shape) -> Tensor:
    return assemble(index, grad, shape, True)


def _rebuild(index: Tensor, values: Tensor, shape: Shape, coalesced: bool, leaf: bool) -> Tensor:
    return assemble(index, values, shape, coalesced).requires_grad_(leaf)


def _recorded(
    op: str, result: SparseTensor, rule: Callable[..., Tensor], input: Tensor, *saved: Any
) -> SparseTensor:
    if parents := recorded_parents((input,)):
        result._node = _SparseNode(op, parents, result._meta, rule, saved)
    return result


def entries_at(source: Tensor, index: Tensor) -> Tensor:
    """The elements of a dense or sparse tensor at each column of `index`."""
    if not isinstance(source, SparseTensor) or source.sparse_dim() != len(index):
        dense = source.to_dense()
        return dense[index.unbind()] if len(index) else dense.expand(index.size(1), *dense.shape)
    merged = source.coalesce()
    keys, wanted = merged._keys(), flat_positions(index, source._shape)
    places = np.searchsorted(keys, wanted)
    places[np.append(keys, -1)[places] != wanted] = len(keys)  # an added entry, of zeros
    values = merged.values()
    padded = cat([values, values.new_zeros((1, *values.shape[1:]))])
    return padded[from_values(places, dtypes.int64)]


def flat_positions(index: Tensor, shape: Shape) -> Array:
    """Each column's position among the sparse dimensions, were they flattened."""
    sizes = shape[: len(index)]
    steps = np.array([prod(sizes[dim + 1 :]) for dim in range(len(sizes))], np.int64)
    return np.asarray(steps @ values_of(index))


def stored_values(grad: Tensor) -> Tensor:
    """A gradient's numbers as a dense, real tensor over its own memory, to measure or to scale.

    A sparse gradient is first coalesced in place, so that no element is split among entries.
    """
    if isinstance(grad, SparseTensor):
        grad = grad._become(grad.detach().coalesce())._entries
    return view_as_real(grad.detach()) if grad.is_complex() else grad.detach()
