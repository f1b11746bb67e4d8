"""Methods on their way into the table in methods.py."""

from zgrad.autograd import interop
from zgrad.autograd.ops import complex_numbers, conversion, products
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
