"""Names on their way into the package's own table."""

from zgrad import fft, linalg, sparse
from zgrad.autograd.anomaly import is_anomaly_check_nan_enabled, is_anomaly_enabled
from zgrad.autograd.memory_formats import MemoryFormat as memory_format
from zgrad.autograd.ops.complex_numbers import (
    adjoint,
    angle,
    complex,
    conj,
    conj_physical,
    imag,
    is_complex,
    polar,
    real,
    resolve_conj,
    sgn,
    view_as_complex,
    view_as_real,
)
from zgrad.autograd.ops.matrix_functions import det, matrix_exp, matrix_power, pinverse, svd
from zgrad.autograd.ops.products import vdot
from zgrad.autograd.ops.solving import cholesky_solve, inverse, logdet, slogdet
from zgrad.autograd.ops.sparse import sparse_coo_tensor
from zgrad.autograd.tensor import layout
from zgrad.backends.dtypes import complex64, complex128, uint16, uint32, uint64

cfloat, cdouble = complex64, complex128
strided, sparse_coo = layout.strided, layout.sparse_coo
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format

__all__ = [
    "adjoint",
    "angle",
    "cdouble",
    "cfloat",
    "channels_last",
    "channels_last_3d",
    "cholesky_solve",
    "complex",
    "complex64",
    "complex128",
    "conj",
    "conj_physical",
    "contiguous_format",
    "det",
    "fft",
    "imag",
    "inverse",
    "is_anomaly_check_nan_enabled",
    "is_anomaly_enabled",
    "is_complex",
    "layout",
    "linalg",
    "logdet",
    "matrix_exp",
    "matrix_power",
    "memory_format",
    "pinverse",
    "polar",
    "preserve_format",
    "real",
    "resolve_conj",
    "sgn",
    "slogdet",
    "sparse",
    "sparse_coo",
    "sparse_coo_tensor",
    "strided",
    "svd",
    "uint16",
    "uint32",
    "uint64",
    "vdot",
    "view_as_complex",
    "view_as_real",
]
