"""Ops on sparse tensors, which `zgrad.sparse_coo_tensor` and `Tensor.to_sparse` make."""

from zgrad.autograd.ops.checks import Dims, array_of, check_broadcasts_to
from zgrad.autograd.ops.sparse import checked_sparse, sparse_product, sparse_sum
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends.dtypes import DType

__all__ = ["addmm", "mm", "sum"]


def _matrix_product(op: str, mat1: Tensor, mat2: Tensor) -> Tensor:
    checked_sparse(op, mat2 if getattr(mat2, "is_sparse", False) else mat1)
    if not all(isinstance(x, Tensor) and x.ndim == 2 for x in (mat1, mat2)):
        got = (describe(x) if isinstance(x, Tensor) else type(x).__name__ for x in (mat1, mat2))
        raise RuntimeError(f"{op}: expected two matrices, got {' and '.join(got)}")
    return sparse_product(op, mat1, mat2)


def mm(mat1: Tensor, mat2: Tensor) -> Tensor:
    """(m, k) @ (k, n) -> dense (m, n). One is sparse, and its gradient lies at its entries."""
    return _matrix_product("mm", mat1, mat2)


def addmm(mat: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * mat + alpha * mm(mat1, mat2)`. If `beta` is 0, NaNs in `mat` do not spread."""
    product = _matrix_product("addmm", mat1, mat2)
    check_broadcasts_to("addmm", array_of("addmm", mat).shape, product.shape)
    return (beta * (mat if beta else mat.masked_fill(~mat.isfinite(), 0))).add(product, alpha=alpha)


def sum(input: Tensor, dim: Dims = None, dtype: DType | None = None) -> Tensor:
    """The sum over `dim`, or over all. It is dense once no sparse dimension is left."""
    return sparse_sum("sum", input, dim, dtype)
