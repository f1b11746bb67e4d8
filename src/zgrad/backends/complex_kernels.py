"""The kernels that take complex numbers. Every other kernel refuses them."""

from typing import Any

import numpy as np

from zgrad.backends import flops, kernels
from zgrad.backends.dispatch import Kernel
from zgrad.backends.storage import Array

# Their references are right for complex numbers as they stand.
_SHARED_WITH_REALS = """
    neg abs exp expm1 log log1p sqrt rsqrt sin cos tanh tanh_backward sigmoid sigmoid_backward
    add sub mul div pow eq ne where add_ sub_ mul_ div_ copy take put nonzero sum
    log2 log10 exp2 tan asin acos atan sinh cosh asinh acosh atanh prod cumsum cumprod
    matmul grad_matmul linear embedding embedding_backward
"""

for _name in _SHARED_WITH_REALS.split():
    getattr(kernels, _name).takes_complex = True


def _declared(reference: Any) -> Kernel[..., Array]:
    return Kernel(reference, "elementwise", 1, flops.per_result(1), takes_complex=True)


@_declared
def conj(z: Array) -> Any:
    return np.conj(z)


@_declared
def angle(z: Array) -> Any:
    """For a real number, pi if it is negative, so that -0.0 has the angle 0."""
    return np.angle(z if z.dtype.kind == "c" else z + 0.0)
