"""Arithmetic and comparisons. A kernel's array operands all have one dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends.storage import Array


def _named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def reference(*operands: Array | float) -> Any:
        return function(*operands)

    reference.__name__ = name
    return reference


def _rounding(name: str, function: np.ufunc) -> Callable[..., Any]:
    return _named(name, lambda x: function(x) if x.dtype.kind == "f" else x.copy())


def _in_place(name: str, function: np.ufunc) -> Callable[..., None]:
    def update(target: Array, other: Array | float) -> None:
        function(target, other, out=target, casting="same_kind")

    return _named(name, update)


def _pow(base: Array, power: Array) -> Any:
    if np.result_type(base, power).kind in "fc":
        return np.power(base, power)
    # Rounded towards zero, a negative power is 0 unless the base is 1 or -1.
    return np.power(base, np.where(power < 0, power & 1, power)) * (
        (power >= 0) | (np.abs(base) == 1)
    )


def _trunc_divide(a: Array, b: Array) -> Any:
    if np.result_type(a, b).kind == "f":
        return np.trunc(a / b)
    return (a - np.fmod(a, b)) // b


neg = _named("neg", np.negative)
abs = _named("abs", np.abs)
sign = _named("sign", lambda x: (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype))
floor = _rounding("floor", np.floor)
ceil = _rounding("ceil", np.ceil)
round = _rounding("round", np.rint)
trunc = _rounding("trunc", np.trunc)
exp = _named("exp", np.exp)
expm1 = _named("expm1", np.expm1)
log = _named("log", np.log)
log1p = _named("log1p", np.log1p)
sqrt = _named("sqrt", np.sqrt)
rsqrt = _named("rsqrt", lambda x: 1 / np.sqrt(x))
sin = _named("sin", np.sin)
cos = _named("cos", np.cos)
log2 = _named("log2", np.log2)
log10 = _named("log10", np.log10)
exp2 = _named("exp2", np.exp2)
tan = _named("tan", np.tan)
asin = _named("asin", np.arcsin)
acos = _named("acos", np.arccos)
atan = _named("atan", np.arctan)
sinh = _named("sinh", np.sinh)
cosh = _named("cosh", np.cosh)
asinh = _named("asinh", np.arcsinh)
acosh = _named("acosh", np.arccosh)
atanh = _named("atanh", np.arctanh)
erfc = _named("erfc", np.vectorize(math.erfc, otypes=[np.float64]))
erf = _named("erf", np.vectorize(math.erf, otypes=[np.float64]))
bitwise_not = _named("bitwise_not", np.invert)

add = _named("add", np.add)
sub = _named("sub", np.subtract)
mul = _named("mul", np.multiply)
div = _named("div", np.true_divide)
pow = _named("pow", _pow)
floor_divide = _named("floor_divide", np.floor_divide)
trunc_divide = _named("trunc_divide", _trunc_divide)
remainder = _named("remainder", np.remainder)
fmod = _named("fmod", np.fmod)
gcd = _named("gcd", np.gcd)
atan2 = _named("atan2", np.arctan2)
hypot = _named("hypot", np.hypot)
copysign = _named("copysign", np.copysign)
logaddexp = _named("logaddexp", np.logaddexp)
xlogy = _named("xlogy", lambda x, y: np.where((x == 0) & (y == y), 0.0, x * np.log(y)))
maximum = _named("maximum", np.maximum)
minimum = _named("minimum", np.minimum)
eq = _named("eq", np.equal)
ne = _named("ne", np.not_equal)
lt = _named("lt", np.less)
le = _named("le", np.less_equal)
bitwise_and = _named("bitwise_and", np.bitwise_and)
bitwise_or = _named("bitwise_or", np.bitwise_or)
bitwise_xor = _named("bitwise_xor", np.bitwise_xor)
where = _named("where", np.where)

add_ = _in_place("add_", np.add)
sub_ = _in_place("sub_", np.subtract)
mul_ = _in_place("mul_", np.multiply)
div_ = _in_place("div_", np.true_divide)
