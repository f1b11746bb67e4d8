"""Ops on sparse tensors, which `zgrad.sparse_coo_tensor` and `Tensor.to_sparse` make."""

from collections.abc import Sequence

from zgrad.backends.dtypes import DType, float32
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.shapes import Dims
from zgrad.ops.sparse.coo_ops import sparse_coo_tensor, sparse_product, sparse_sum

__all__ = ["FloatTensor", "mm", "sum"]


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> (m, n), sparse if both are. A sparse gradient lies at the entries."""
    if not all(isinstance(x, Tensor) and x.ndim == 2 for x in (mat1, mat2)):
        got = (describe(x) if isinstance(x, Tensor) else type(x).__name__ for x in (mat1, mat2))
        raise RuntimeError(f"mm: expected two matrices, got {' and '.join(got)}")
    return sparse_product("mm", mat1, mat2) if mat1.is_sparse or mat2.is_sparse else mat1.mm(mat2)


spmm = mm


def FloatTensor(indices: Tensor, values: Tensor, size: Sequence[int] | None = None) -> Tensor:
    """The older spelling of `sparse_coo_tensor`, for float32."""
    return sparse_coo_tensor(indices, values, size, dtype=float32)


def sum(input: Tensor, dim: Dims = None, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over all. It is dense once no sparse dimension is left."""
    return sparse_sum("sum", input, dim, dtype)
