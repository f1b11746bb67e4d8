"""Arithmetic and comparisons. A kernel's array operands all have one dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends.dispatch import Kernel
from zgrad.backends.kernels.declaration import Elementwise, elementwise, per_element
from zgrad.backends.storage import Array


def _declared(name: str, function: Callable[..., Any], arity: int, **traits: Any) -> Elementwise:
    def reference(*operands: Array | float) -> Any:
        return function(*operands)

    reference.__name__ = name
    return elementwise(arity, **traits)(reference)


def _rounding(name: str, function: np.ufunc) -> Elementwise:
    return _declared(name, lambda x: function(x) if x.dtype.kind == "f" else x.copy(), 1)


def _in_place(name: str, function: np.ufunc) -> Kernel[..., None]:
    def update(target: Array, other: Array | float) -> None:
        function(target, other, out=target, casting="same_kind")

    update.__name__ = name
    return Kernel(update, "elementwise", 2, per_element(1), writes=1, takes_complex=True)


def _pow(base: Array, power: Array) -> Any:
    if np.result_type(base, power).kind in "fc":
        return np.power(base, power)
    # Rounded towards zero, a negative power is 0 unless the base is 1 or -1.
    return np.power(base, np.where(power < 0, power & 1, power)) * (
        (power >= 0) | (np.abs(base) == 1)
    )


def _angle(z: Array) -> Any:
    """For a real number, pi if it is negative, so that -0.0 has the angle 0."""
    return np.angle(z if z.dtype.kind == "c" else z + 0.0)


def _trunc_divide(a: Array, b: Array) -> Any:
    if np.result_type(a, b).kind == "f":
        return np.trunc(a / b)
    return (a - np.fmod(a, b)) // b


neg = _declared("neg", np.negative, 1, takes_complex=True)
abs = _declared("abs", np.abs, 1, takes_complex=True)
sign = _declared("sign", lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), 1)
floor = _rounding("floor", np.floor)
ceil = _rounding("ceil", np.ceil)
round = _rounding("round", np.rint)
trunc = _rounding("trunc", np.trunc)
exp = _declared("exp", np.exp, 1, takes_complex=True)
expm1 = _declared("expm1", np.expm1, 1, takes_complex=True)
log = _declared("log", np.log, 1, takes_complex=True)
log1p = _declared("log1p", np.log1p, 1, takes_complex=True)
sqrt = _declared("sqrt", np.sqrt, 1, takes_complex=True)
rsqrt = _declared("rsqrt", lambda x: 1 / np.sqrt(x), 1, flops=2, takes_complex=True)
sin = _declared("sin", np.sin, 1, takes_complex=True)
cos = _declared("cos", np.cos, 1, takes_complex=True)
log2 = _declared("log2", np.log2, 1, takes_complex=True)
log10 = _declared("log10", np.log10, 1, takes_complex=True)
exp2 = _declared("exp2", np.exp2, 1, takes_complex=True)
tan = _declared("tan", np.tan, 1, takes_complex=True)
asin = _declared("asin", np.arcsin, 1, takes_complex=True)
acos = _declared("acos", np.arccos, 1, takes_complex=True)
atan = _declared("atan", np.arctan, 1, takes_complex=True)
sinh = _declared("sinh", np.sinh, 1, takes_complex=True)
cosh = _declared("cosh", np.cosh, 1, takes_complex=True)
asinh = _declared("asinh", np.arcsinh, 1, takes_complex=True)
acosh = _declared("acosh", np.arccosh, 1, takes_complex=True)
atanh = _declared("atanh", np.arctanh, 1, takes_complex=True)
erfc = _declared("erfc", np.vectorize(math.erfc, otypes=[np.float64]), 1)
erf = _declared("erf", np.vectorize(math.erf, otypes=[np.float64]), 1)
conj = _declared("conj", np.conj, 1, takes_complex=True)
angle = _declared("angle", _angle, 1, takes_complex=True)
bitwise_not = _declared("bitwise_not", np.invert, 1)

add = _declared("add", np.add, 2, takes_complex=True)
sub = _declared("sub", np.subtract, 2, takes_complex=True)
mul = _declared("mul", np.multiply, 2, takes_complex=True)
div = _declared("div", np.true_divide, 2, takes_complex=True)
pow = _declared("pow", _pow, 2, takes_complex=True)
floor_divide = _declared("floor_divide", np.floor_divide, 2)
trunc_divide = _declared("trunc_divide", _trunc_divide, 2)
remainder = _declared("remainder", np.remainder, 2)
fmod = _declared("fmod", np.fmod, 2)
gcd = _declared("gcd", np.gcd, 2)
atan2 = _declared("atan2", np.arctan2, 2)
hypot = _declared("hypot", np.hypot, 2)
copysign = _declared("copysign", np.copysign, 2)
logaddexp = _declared("logaddexp", np.logaddexp, 2, flops=4)
xlogy = _declared(
    "xlogy", lambda x, y: np.where((x == 0) & (y == y), 0.0, x * np.log(y)), 2, flops=2
)
maximum = _declared("maximum", np.maximum, 2)
minimum = _declared("minimum", np.minimum, 2)
eq = _declared("eq", np.equal, 2, takes_complex=True)
ne = _declared("ne", np.not_equal, 2, takes_complex=True)
lt = _declared("lt", np.less, 2)
le = _declared("le", np.less_equal, 2)
bitwise_and = _declared("bitwise_and", np.bitwise_and, 2)
bitwise_or = _declared("bitwise_or", np.bitwise_or, 2)
bitwise_xor = _declared("bitwise_xor", np.bitwise_xor, 2)
where = _declared("where", np.where, 3, takes_complex=True)

add_ = _in_place("add_", np.add)
sub_ = _in_place("sub_", np.subtract)
mul_ = _in_place("mul_", np.multiply)
div_ = _in_place("div_", np.true_divide)
