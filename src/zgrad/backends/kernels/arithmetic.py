"""Arithmetic, comparisons and special functions. A kernel's array operands all have one dtype."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends.dispatch import Kernel
from zgrad.backends.kernels.declaration import Elementwise, elementwise, per_element
from zgrad.backends.storage import Array

_EVEN_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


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
    is_kept = (power >= 0) | (np.abs(base) == 1)
    return np.power(base, np.where(power < 0, power & 1, power)) * is_kept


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


# The special functions that NumPy lacks. All compute in float64.
@elementwise(1)
def erfinv(x: Array) -> Array:
    """Winitzki's estimate, refined by Halley's method."""
    size = np.abs(x.astype(np.float64))
    log = np.log1p(-size * size)
    middle = 2 / (math.pi * 0.147) + log / 2
    y = np.sqrt(np.maximum(np.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(3):
        # Near 1, only the complement has any digits left.
        error = np.where(size < 0.5, erf.reference(y) - size, (1 - size) - erfc.reference(y))
        step = error * np.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (1 + y * step)
    return np.asarray(np.copysign(np.where(size == 1, np.inf, y), x))


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # at a pole, or too large
        return math.inf


@elementwise(1)
def lgamma(x: Array) -> Array:
    return np.asarray(np.vectorize(_lgamma, otypes=[np.float64])(x))


def _positive_polygamma(x: Any, n: int) -> Any:
    """Step up by the recurrence, to where the asymptotic series is accurate."""
    steps, gamma = 12 + n, math.gamma
    far = x + steps
    total = (gamma(n) * far**-n if n else -np.log(far)) + gamma(n + 1) / 2 * far ** -(n + 1)
    for k, bernoulli in enumerate(_EVEN_BERNOULLI, 1):
        total += bernoulli * gamma(2 * k + n) / gamma(2 * k + 1) * far ** -(2 * k + n)
    for step in reversed(range(1, steps)):
        total += gamma(n + 1) * (x + step) ** -(n + 1)
    return (-1) ** (n + 1) * (total + gamma(n + 1) * x ** -(n + 1))


@elementwise(1)
def polygamma(x: Array, n: int) -> Array:
    """The derivative of order n + 1 of `lgamma`. Negative arguments are reflected."""
    x = x.astype(np.float64)
    direct = _positive_polygamma(np.where(x < 0, 1 - x, x), n)
    polynomial = np.array([math.pi, 0])  # each derivative of pi * cot(pi * x) is one in that cot
    for _ in range(n):
        polynomial = np.polymul(np.polyder(polynomial), [-math.pi, 0, -math.pi])
    fraction = x - np.rint(x)
    reflected = (-1) ** n * direct - np.polyval(polynomial, 1 / np.tan(math.pi * fraction))
    at_pole = np.nan if n == 0 else (-1) ** (n + 1) * np.inf
    return np.where(x < 0, np.where(fraction == 0, at_pole, reflected), direct)
