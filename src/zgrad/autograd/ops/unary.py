"""Elementwise functions of one tensor."""

import math
from collections.abc import Callable
from typing import Literal

from zgrad.autograd.ops.checks import array_of, check_floats, whole_number
from zgrad.autograd.ops.creation import zeros_like
from zgrad.autograd.ops.promotion import as_floating, reject_bool, widened
from zgrad.autograd.tape import Output, record, recorded_parents
from zgrad.autograd.tensor import Tensor
from zgrad.backends import kernels
from zgrad.backends.dtypes import HALVES

Unary = Callable[[Tensor], Tensor]


def elementwise(
    kernel: kernels.Elementwise,
    summary: str,
    rule: Callable[..., Tensor],
    saves: Literal["input", "output"] | None = None,
    *,
    keeps_integers: bool = False,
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

    function.__name__, function.__doc__ = op, f"{summary}, for each element."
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
)
_sign = _piecewise_constant(kernels.sign, "-1, 0 or 1")
floor = _piecewise_constant(kernels.floor, "The nearest whole number below")
ceil = _piecewise_constant(kernels.ceil, "The nearest whole number above")
_round = _piecewise_constant(kernels.round, "The nearest whole number")
exp = elementwise(kernels.exp, "The exponential", lambda grad, y: grad * y, "output")
expm1 = elementwise(kernels.expm1, "`exp(input) - 1`", lambda grad, x: grad * x.exp(), "input")
log = elementwise(kernels.log, "The natural logarithm", lambda grad, x: grad / x, "input")
log1p = elementwise(kernels.log1p, "`log(1 + input)`", lambda grad, x: grad / (x + 1), "input")
sqrt = elementwise(kernels.sqrt, "The square root", lambda grad, y: grad / (2 * y), "output")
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
