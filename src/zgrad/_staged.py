"""Names on their way into the package's own table."""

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
from zgrad.autograd.ops.products import vdot
from zgrad.backends.dtypes import complex64, complex128, uint16, uint32, uint64

cfloat, cdouble = complex64, complex128

__all__ = [
    "adjoint",
    "angle",
    "cdouble",
    "cfloat",
    "complex",
    "complex64",
    "complex128",
    "conj",
    "conj_physical",
    "imag",
    "is_complex",
    "polar",
    "real",
    "resolve_conj",
    "sgn",
    "uint16",
    "uint32",
    "uint64",
    "vdot",
    "view_as_complex",
    "view_as_real",
]
