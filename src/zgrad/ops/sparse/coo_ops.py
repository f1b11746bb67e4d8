"""Making sparse tensors, and their arithmetic."""

import operator
from collections.abc import Callable, Sequence
from functools import partialmethod
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.interop import values_of
from zgrad.core.tape import recorded_parents
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import Device, array_of, check_indices
from zgrad.ops.promotion import checked_operand
from zgrad.ops.shapes import Dims, new_shape, wrap_dim, wrap_dims
from zgrad.ops.sparse.coo_tensor import SparseTensor, assemble, entries_at, flat_positions
from zgrad.ops.tensor.creation import as_tensor, from_values
from zgrad.ops.tensor.elementwise import arithmetic
from zgrad.ops.tensor.indexing.rows import add_rows, pick_rows
from zgrad.ops.tensor.indexing.subscripts import put_
from zgrad.ops.tensor.joining import cat, stack


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,  # noqa: ARG001
    is_coalesced: bool | None = None,
) -> Tensor:
    """A sparse tensor from (sparse dims, entries) indices and (entries, *dense dims) values.

    Entries at one index add up. By default it is just large enough. The indices are checked even
    if `check_invariants` allows that to be skipped.
    """
    op = "sparse_coo_tensor"
    index, entries = as_tensor(indices), as_tensor(values, dtype, device)
    entries = entries if entries.ndim else entries.view(1)
    is_whole = index._array.dtype.kind in "iu" or not index.numel()
    if not is_whole or index.ndim != 2 or index.size(1) != len(entries):
        raise RuntimeError(
            f"{op}: expected a column of integers for each value, got {describe(index)} and"
            f" {describe(entries)}"
        )
    rows = values_of(index).astype(np.int64)
    needed = (*(int(row.max(initial=-1)) + 1 for row in rows), *entries.shape[1:])
    shape = needed if size is None else new_shape(op, (size,))
    if len(shape) != len(needed) or shape[len(rows) :] != entries.shape[1:]:
        raise RuntimeError(
            f"{op}: indices of {describe(index)} and values of {describe(entries)} do not make"
            f" shape {list(shape)}"
        )
    for dim, row in enumerate(rows):
        check_indices(op, row, 0, shape[dim], f"dim {dim} of shape {list(shape)}")
    index = from_values(rows, dtypes.int64)
    if is_coalesced and (np.diff(flat_positions(index, shape)) <= 0).any():
        raise RuntimeError(f"{op}: is_coalesced needs indices in order, with none repeated")
    result = assemble(index, entries, shape, bool(is_coalesced))
    return result.requires_grad_() if requires_grad else result


def checked_sparse(op: str, input: object) -> SparseTensor:
    if not isinstance(input, SparseTensor):
        got = f"a dense {describe(input)}" if isinstance(input, Tensor) else type(input).__name__
        raise RuntimeError(f"{op}: expected a sparse tensor, got {got}")
    return input


def sparse_only(op: str, summary: str) -> Callable[[Tensor], Any]:
    """A method that SparseTensor overrides, and that a dense tensor refuses."""

    def method(self: Tensor) -> Any:
        return getattr(checked_sparse(op, self), op)()

    method.__name__, method.__doc__ = op, summary
    return method


def sparse_dim(self: Tensor) -> int:
    """How many leading dimensions the indices cover."""
    return self.sparse_dim() if self.is_sparse else 0


def dense_dim(self: Tensor) -> int:
    """How many trailing dimensions are stored whole."""
    return self.ndim - self.sparse_dim()


def to_dense(self: Tensor) -> Tensor:
    """This tensor with its zeros stored too."""
    if getattr(self, "is_sparse", False):
        return self.to_dense()
    array_of("to_dense", self)
    return self


def to_sparse(self: Tensor, sparse_dim: int | None = None) -> Tensor:
    """The slices that are not all zero, indexed by the first `sparse_dim` dimensions, or by all."""
    if self.is_sparse and sparse_dim in (None, self.sparse_dim()):
        return self
    ndim = array_of("to_sparse", self).ndim
    dims = ndim if sparse_dim is None else sparse_dim
    if not min(ndim, 1) <= dims <= ndim:
        raise RuntimeError(f"to_sparse: {describe(self)} cannot have {dims} sparse dimensions")
    index = self.detach().any(tuple(range(dims, ndim))).nonzero().t().contiguous()
    return assemble(index, entries_at(self, index).clone(), self.shape, True)


def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    """A sparse tensor of this one's elements at the indices of the sparse `mask`."""
    _check_shapes("sparse_mask", self, checked_sparse("sparse_mask", mask))
    index = mask.detach().coalesce().indices()
    return assemble(index, entries_at(self, index), self.shape, True)


def _check_shapes(op: str, a: Any, b: Any) -> None:
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        raise RuntimeError(f"{op}: a sparse tensor and a number would be dense; use to_dense()")
    if a.shape != b.shape or (a.is_sparse and b.is_sparse and a.sparse_dim() != b.sparse_dim()):
        raise RuntimeError(
            f"{op}: with a sparse tensor, shapes and sparse dimensions must agree; got"
            f" {describe(a)} and {describe(b)}"
        )


def _parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """The indices, and the values with their history if that is being recorded."""
    if not recorded_parents((tensor,)):
        return tensor._indices(), tensor._values()
    merged = tensor.coalesce()
    return merged.indices(), merged.values()


def _add(op: str, a: Tensor, b: Tensor, alpha: float) -> Tensor:
    _check_shapes(op, a, b)
    if not (a.is_sparse and b.is_sparse):
        return a.to_dense().add(b.to_dense(), alpha=alpha)
    (left_index, left), (right_index, right) = _parts(a), _parts(b)
    values = cat([left, right if alpha == 1 else right * alpha])
    return assemble(cat([left_index, right_index], 1), values, a.shape).coalesce()


def _add_to_dense(source: Tensor, op: str, target: Tensor, sign: int, alpha: float = 1) -> Tensor:
    """`target += sign * alpha * source`, touching only the elements that `source` has."""
    _check_shapes(op, target, source)
    alpha = sign * alpha
    if not source.sparse_dim():
        return target.add_(source.to_dense(), alpha=alpha)
    index, values = _parts(source)
    values = values if alpha == 1 else values * alpha
    if not dtypes.can_cast(values.dtype, target.dtype):
        raise RuntimeError(f"{op}: cannot store a result of {values.dtype} in {describe(target)}")
    return put_(op, target, index.unbind(), values, accumulate=True)


def _scale(op: str, a: Any, b: Any) -> Tensor:
    """`a * b` or `a / b`, at the entries of the sparse operand."""
    if op == "mul" and not isinstance(a, SparseTensor):
        a, b = b, a
    sparse, factor = checked_sparse(op, a), checked_operand(op, b)
    if isinstance(factor, Tensor) and (factor.ndim or factor.is_sparse):
        if op == "div":
            raise RuntimeError(
                f"div: a sparse tensor divides by one number, got {describe(factor)}"
            )
        _check_shapes(op, sparse, factor)
        sparse = sparse.coalesce()
        factor = entries_at(factor, sparse.indices())
    return sparse._mapped(lambda values: getattr(values, op)(factor))


def sparse_product(op: str, a: Tensor, b: Tensor) -> Tensor:
    """(m, k) @ (k, n) or (k). The result is dense unless both are sparse."""
    fits = a.ndim == 2 and b.ndim in (1, 2) and a.size(1) == b.size(0) and a.dtype is b.dtype
    if not fits or any(x.is_sparse and x.sparse_dim() != 2 for x in (a, b)):
        raise RuntimeError(
            f"{op}: cannot multiply {describe(a)} and {describe(b)}; expected one dtype and inner"
            " size, and two sparse dimensions in a sparse operand"
        )
    if a.is_sparse and b.is_sparse:
        return _joined(a.coalesce(), b.coalesce())
    if b.is_sparse:
        return sparse_product(op, b.t(), a.t()).t()
    if b.ndim == 1:
        return sparse_product(op, a, b.unsqueeze(1)).squeeze(1)
    (rows, columns), values = _parts(a)
    return add_rows(pick_rows(b, columns) * values.unsqueeze(1), rows, len(a))


def _joined(a: Tensor, b: Tensor) -> Tensor:
    """Each entry of `a` times each entry in the row of `b` that its column names."""
    columns, rows = values_of(a.indices())[1], values_of(b.indices())[0]
    starts = np.searchsorted(rows, columns)
    counts = np.searchsorted(rows, columns, "right") - starts
    left = np.repeat(np.arange(len(columns)), counts)
    right = np.arange(len(left)) + (starts - (counts.cumsum() - counts))[left]
    i, j = (from_values(places, dtypes.int64) for places in (left, right))
    index = stack([a.indices()[0, i], b.indices()[1, j]])
    return assemble(index, a.values()[i] * b.values()[j], (len(a), b.size(1))).coalesce()


def sparse_sum(op: str, input: Tensor, dim: Dims, dtype: DType | None) -> Tensor:
    """The result is dense once no sparse dimension is left."""
    count, dims = checked_sparse(op, input).sparse_dim(), wrap_dims(op, dim, input.ndim)
    index, values = _parts(input.to(dtype=dtype))
    dense_dims = [d - count + 1 for d in dims if d >= count]
    kept = [d for d in range(count) if d not in dims]
    if not kept:
        return values.sum([0, *dense_dims], dtype=dtype)
    shape = tuple(size for d, size in enumerate(input.shape) if d not in dims)
    values = values.sum(dense_dims, dtype=dtype) if dense_dims else values
    return assemble(index[kept], values, shape).coalesce()


def _transpose(self: Tensor, dim0: int, dim1: int) -> Tensor:
    order, count = list(range(self.ndim)), self.sparse_dim()
    first, second = (wrap_dim("transpose", dim, self.ndim) for dim in (dim0, dim1))
    if max(first, second) >= count:
        raise RuntimeError(
            f"transpose: of {describe(self)}, only the first {count} dims are sparse"
        )
    order[first], order[second] = second, first
    index, values = _parts(self)
    return assemble(index[order[:count]], values, tuple(self.shape[dim] for dim in order))


def _t(self: Tensor) -> Tensor:
    if self.ndim > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, got shape {list(self.shape)}")
    return _transpose(self, 0, -1)


def _in_place(op: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def method(self: SparseTensor, *args: Any, **options: Any) -> Tensor:
        if recorded_parents((self, *args)):
            raise RuntimeError(f"{op}: a sparse tensor changes in place only under no_grad()")
        result = function(self, *args, **options)
        is_alike = result.is_sparse and result.shape == self.shape
        if not is_alike or not dtypes.can_cast(result.dtype, self.dtype):
            raise RuntimeError(f"{op}: cannot store this {describe(result)} in a sparse tensor")
        stored = checked_sparse(op, result.to(self.dtype))
        if stored._index is self._index:  # the same entries, which `detach()` may be sharing
            self._entries.copy_(stored._entries)
            return self
        return self._become(stored)

    return method


def _emptied(self: SparseTensor) -> Tensor:
    return assemble(self._index[:, :0], self._entries[:0], self.shape)


def _keeping_zeros(name: str) -> Callable[..., Tensor]:
    return lambda self: self.coalesce()._mapped(operator.methodcaller(name))


def _pow(self: SparseTensor, exponent: float) -> Tensor:
    if not (isinstance(exponent, int | float) and exponent > 0):
        raise RuntimeError(f"pow: a sparse tensor takes a positive number, got {exponent!r}")
    return self.coalesce()._mapped(lambda values: values**exponent)


def _norm(self: SparseTensor, p: float | str = "fro") -> Tensor:
    if not isinstance(p, str) and p < 0:
        raise RuntimeError(f"norm: a sparse tensor has no norm of the negative order {p}")
    values = self.coalesce().values().flatten()
    return cat([values, values.new_zeros(1)]).norm(p)


_METHODS: dict[str, Any] = {
    # Dense ops hand over to these when an operand is sparse.
    "_add": staticmethod(_add),
    "_scale": staticmethod(_scale),
    "_product": staticmethod(sparse_product),
    "_add_to_dense": _add_to_dense,
    "transpose": _transpose,
    "t": _t,
    "T": property(_t),
    "sum": lambda self, dim=None, *, dtype=None: sparse_sum("sum", self, dim, dtype),
    "zero_": _in_place("zero_", _emptied),
    "copy_": _in_place("copy_", lambda _, src: src.clone()),
    **dict.fromkeys(("neg", "__neg__"), lambda self: self._mapped(operator.neg)),
    **dict.fromkeys(("add_", "__iadd__"), _in_place("add_", arithmetic.add)),
    **dict.fromkeys(("sub_", "__isub__"), _in_place("sub_", arithmetic.sub)),
    **dict.fromkeys(("mul_", "__imul__"), _in_place("mul_", arithmetic.mul)),
    **dict.fromkeys(("div_", "__itruediv__"), _in_place("div_", arithmetic.div)),
    **dict.fromkeys(("pow", "__pow__"), _pow),
    **{name: _keeping_zeros(name) for name in ("abs", "sqrt", "square", "sign", "isnan", "isinf")},
    "norm": _norm,
    "half": partialmethod(SparseTensor.to, dtypes.float16),
    "bfloat16": partialmethod(SparseTensor.to, dtypes.bfloat16),
    "float": partialmethod(SparseTensor.to, dtypes.float32),
    "double": partialmethod(SparseTensor.to, dtypes.float64),
    "long": partialmethod(SparseTensor.to, dtypes.int64),
}

for _name, _method in _METHODS.items():
    setattr(SparseTensor, _name, _method)
