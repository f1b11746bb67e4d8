"""Elementwise functions of one tensor."""

import math
from collections.abc import Callable
from typing import Literal

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import HALVES
from zgrad.core.tape import Output, record, recorded_parents
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import Example, array_of, check_floats, real_array
from zgrad.ops.promotion import as_floating, reject_bool, widened
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.creation import zeros_like
from zgrad.ops.tensor.elementwise.comparison import isneginf, isposinf, where

Unary = Callable[[Tensor], Tensor]


def elementwise(
    kernel: kernels.Elementwise,
    summary: str,
    rule: Callable[..., Tensor],
    saves: Literal["input", "output"] | None = None,
    *,
    keeps_integers: bool = False,
    example: Example | None = None,
) -> Unary:
    """An op whose rule takes the gradient and, if it `saves` one, the input or the output."""
    op = kernel.name

    def function(input: Tensor) -> Tensor:
        if keeps_integers:
            reject_bool(op, input)
        else:
            input = as_floating(op, input)
            if input.dtype in HALVES and recorded_parents((input,)):
                return function(input.float()).to(input.dtype)  # so that the rule's steps are wide
        result = kernel(array_of(op, input))
        saved = (input,) if saves == "input" else (Output(result),) if saves else ()
        return record(op, result, rule, input, *saved)

    shown = f"\n    Example:\n        >>> {example[0]}\n        {example[1]}\n" if example else ""
    function.__name__ = op
    function.__doc__ = f"""{summary}, for each element.

    Args:
        input: A tensor of any shape.

    Returns:
        A tensor of the same shape. Integers give {"integers" if keeps_integers else "floats"}.
    {shown}"""
    return function


def _piecewise_constant(kernel: kernels.Elementwise, summary: str) -> Unary:
    return elementwise(kernel, summary, zeros_like, keeps_integers=True)


neg = elementwise(kernels.neg, "`-input`", lambda grad: -grad, keeps_integers=True)
abs = elementwise(
    kernels.abs,
    "The absolute value",
    lambda grad, x: grad * x.sgn().conj(),
    "input",
    keeps_integers=True,
    example=("zgrad.tensor([-2, 0, 3]).abs()", "tensor([2, 0, 3])"),
)
_sign = _piecewise_constant(kernels.sign, "-1, 0 or 1")
floor = _piecewise_constant(kernels.floor, "The nearest whole number below")
ceil = _piecewise_constant(kernels.ceil, "The nearest whole number above")
_round = _piecewise_constant(kernels.round, "The nearest whole number")
exp = elementwise(
    kernels.exp,
    "The exponential",
    lambda grad, y: grad * y,
    "output",
    example=("zgrad.tensor([0.0, 1.0]).exp()", "tensor([1.0000, 2.7183])"),
)
expm1 = elementwise(kernels.expm1, "`exp(input) - 1`", lambda grad, x: grad * x.exp(), "input")
log = elementwise(
    kernels.log,
    "The natural logarithm",
    lambda grad, x: grad / x,
    "input",
    example=("zgrad.tensor([1.0, 10.0]).log()", "tensor([0.0000, 2.3026])"),
)
log1p = elementwise(kernels.log1p, "`log(1 + input)`", lambda grad, x: grad / (x + 1), "input")
sqrt = elementwise(
    kernels.sqrt,
    "The square root",
    lambda grad, y: grad / (2 * y),
    "output",
    example=("zgrad.tensor([2.0, 9.0]).sqrt()", "tensor([1.4142, 3.0000])"),
)
rsqrt = elementwise(
    kernels.rsqrt, "`1 / sqrt(input)`", lambda grad, y: -0.5 * grad * y * y * y, "output"
)
sin = elementwise(kernels.sin, "The sine", lambda grad, x: grad * x.cos(), "input")
cos = elementwise(kernels.cos, "The cosine", lambda grad, x: -grad * x.sin(), "input")
erf = elementwise(
    kernels.erf,
    "The error function",
    lambda grad, x: grad * (-x * x).exp() * (2 / math.sqrt(math.pi)),
    "input",
)


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1, for each element. A boolean is its own sign."""
    return input.clone() if array_of("sign", input).dtype.kind == "b" else _sign(input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """The nearest number with so many decimal places, or in a tie the even one."""
    if not whole_number("round", "decimals", decimals):
        return _round(input)
    check_floats("round", input)
    scale = 10.0 ** max(decimals, -decimals)
    wide = widened(input) if scale < 1e38 else input.double()
    rounded = _round(wide * scale) / scale if decimals > 0 else _round(wide / scale) * scale
    # A number that overflows when it is scaled has no such decimals.
    return rounded.where(rounded.isfinite() | (decimals < 0), wide.detach()).to(input.dtype)


def square(input: Tensor) -> Tensor:
    """`input ** 2`"""
    array_of("square", input)
    return input**2


def reciprocal(input: Tensor) -> Tensor:
    """`1 / input`"""
    return 1 / as_floating("reciprocal", input)


_LN2, _LN10, _HALF_ROOT_PI = math.log(2), math.log(10), math.sqrt(math.pi) / 2
_HIGHEST_POLYGAMMA = 100  # the series' factorials overflow not far beyond


def _complement(x: Tensor) -> Tensor:
    """`1 - x * x`, without cancellation near 1."""
    return (1 - x) * (1 + x)


def _arcsine_slope(x: Tensor) -> Tensor:
    return _complement(x).rsqrt()


def _atan_backward(grad: Tensor, x: Tensor) -> Tensor:
    scale = x.detach().abs().clamp(min=1)
    return grad / scale / (1 / scale + x / scale * x)


trunc = _piecewise_constant(kernels.trunc, "The whole part")
exp2 = elementwise(kernels.exp2, "`2 ** input`", lambda g, y: g * y * _LN2, "output")
log2 = elementwise(kernels.log2, "The base-2 logarithm", lambda g, x: g / (x * _LN2), "input")
log10 = elementwise(kernels.log10, "The base-10 logarithm", lambda g, x: g / _LN10 / x, "input")
tan = elementwise(kernels.tan, "The tangent", lambda g, y: g * (1 + y * y), "output")
asin = elementwise(kernels.asin, "The arcsine", lambda g, x: g * _arcsine_slope(x), "input")
acos = elementwise(kernels.acos, "The arccosine", lambda g, x: -g * _arcsine_slope(x), "input")
atan = elementwise(kernels.atan, "The arctangent", _atan_backward, "input")
sinh = elementwise(kernels.sinh, "The hyperbolic sine", lambda g, x: g * x.cosh(), "input")
cosh = elementwise(kernels.cosh, "The hyperbolic cosine", lambda g, x: g * x.sinh(), "input")
asinh = elementwise(kernels.asinh, "The inverse of `sinh`", lambda g, y: g / y.cosh(), "output")
acosh = elementwise(kernels.acosh, "The inverse of `cosh`", lambda g, y: g / y.sinh(), "output")
atanh = elementwise(
    kernels.atanh, "The inverse of `tanh`", lambda g, x: g / _complement(x), "input"
)
erfc = elementwise(
    kernels.erfc, "`1 - erf(input)`", lambda g, x: g * (-x * x).exp() / -_HALF_ROOT_PI, "input"
)
erfinv = elementwise(
    kernels.erfinv, "The inverse of `erf`", lambda g, y: g * (y * y).exp() * _HALF_ROOT_PI, "output"
)
lgamma = elementwise(kernels.lgamma, "`log|gamma(input)|`", lambda g, x: g * digamma(x), "input")


def _polygamma(op: str, n: int, input: Tensor) -> Tensor:
    input = as_floating(op, input)
    return record(op, kernels.polygamma(input._array, n), _polygamma_backward, input, n, input)


def _polygamma_backward(grad: Tensor, n: int, input: Tensor) -> Tensor:
    return grad * _polygamma("polygamma", n + 1, widened(input))


def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`, for each element."""
    return _polygamma("digamma", 0, input)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`, for each element."""
    if not 0 <= whole_number("polygamma", "n", n) <= _HIGHEST_POLYGAMMA:
        raise RuntimeError(f"polygamma: n must be from 0 to {_HIGHEST_POLYGAMMA}, got {n}")
    return _polygamma("polygamma", n, input)


def frac(input: Tensor) -> Tensor:
    """`input - trunc(input)`"""
    if array_of("frac", input).dtype.kind in "buic":
        raise RuntimeError(f"frac: expected a floating-point tensor, got {describe(input)}")
    return input - trunc(input.detach())


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`, after limiting `input` to [eps, 1 - eps] if that is given."""
    input = as_floating("logit", input)
    x = widened(input)
    rest = 1 - x
    if eps is not None and eps >= 0:  # each on its own, since 1 - eps may round to 1
        is_low = x < eps
        x, rest = where(is_low, eps, x.clamp(max=1 - eps)), where(is_low, 1 - eps, rest.clamp(eps))
    return (x / rest).log().to(input.dtype)


def sinc(input: Tensor) -> Tensor:
    """`sin(pi * input) / (pi * input)`, and 1 at zero."""
    input = as_floating("sinc", input)
    angle = widened(input) * math.pi
    is_small = angle.abs() < 0.02  # where the quotient's gradient cancels, and a series is exact
    safe, square = where(is_small, 1, angle), where(is_small, angle, 0) ** 2
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42))
    return where(is_small, series, safe.sin() / safe).to(input.dtype)


def deg2rad(input: Tensor) -> Tensor:
    """Degrees as radians."""
    return as_floating("deg2rad", input) * (math.pi / 180)


def rad2deg(input: Tensor) -> Tensor:
    """Radians as degrees."""
    return as_floating("rad2deg", input) * (180 / math.pi)


def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default, with 0 and the dtype's largest numbers."""
    if real_array("nan_to_num", input).dtype.kind in "bui":
        return input.clone()
    largest = dtypes.finfo(input.dtype).max
    result = input.masked_fill(input.isnan(), nan or 0.0)
    result = result.masked_fill(isposinf(input), largest if posinf is None else posinf)
    return result.masked_fill(isneginf(input), -largest if neginf is None else neginf)
