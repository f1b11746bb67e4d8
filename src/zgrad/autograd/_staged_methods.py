"""Methods on their way into the table in methods.py."""

from zgrad.autograd import interop
from zgrad.autograd.ops import (
    complex_numbers,
    conversion,
    matrix_functions,
    products,
    solving,
    sparse,
)
from zgrad.backends import dtypes


class StagedMethods:
    __complex__ = interop.as_complex
    cfloat = conversion.caster(dtypes.complex64)
    cdouble = conversion.caster(dtypes.complex128)
    _real = complex_numbers.real
    _imag = complex_numbers.imag
    conj = complex_numbers.conj
    conj_physical = complex_numbers.conj_physical
    resolve_conj = complex_numbers.resolve_conj
    adjoint = complex_numbers.adjoint
    angle = complex_numbers.angle
    sgn = complex_numbers.sgn
    vdot = products.vdot

    det = matrix_functions.det
    matrix_exp = matrix_functions.matrix_exp
    matrix_power = matrix_functions.matrix_power
    pinverse = matrix_functions.pinverse
    svd = matrix_functions.svd
    cholesky_solve = solving.cholesky_solve
    inverse = solving.inverse
    logdet = solving.logdet
    slogdet = solving.slogdet

    to_dense = sparse.to_dense
    to_sparse = to_sparse_coo = sparse.to_sparse
    sparse_mask = sparse.sparse_mask
    sparse_dim = sparse.sparse_dim
    dense_dim = sparse.dense_dim
    coalesce = sparse.sparse_only("coalesce", "The entries in order, with repeated ones summed.")
    is_coalesced = sparse.sparse_only("is_coalesced", "Whether `coalesce` has nothing to do.")
    indices = sparse.sparse_only("indices", "A coalesced tensor's (sparse dims, entries) indices.")
    values = sparse.sparse_only("values", "A coalesced tensor's (entries, *dense dims) values.")
    _indices = sparse.sparse_only("_indices", "The indices, coalesced or not.")
    _values = sparse.sparse_only("_values", "The values, coalesced or not, with no history.")
    _nnz = sparse.sparse_only("_nnz", "The number of entries.")
