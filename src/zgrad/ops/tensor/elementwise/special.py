"""Special functions. Each is a formula in other ops, which runs in float64 and is rounded once."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence

from zgrad.core.tensor import Tensor
from zgrad.ops.checks import real_array
from zgrad.ops.promotion import Operand, as_floating, promote_to_tensors, rounded_once
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.elementwise.arithmetic import add
from zgrad.ops.tensor.elementwise.comparison import where

_ROOT_2 = math.sqrt(2)
_FAR = 20  # from here on, the asymptotic series below are exact in float64


def _in_float64(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    @functools.wraps(formula)
    def function(input: Tensor) -> Tensor:
        real_array(formula.__name__, input)
        input = as_floating(formula.__name__, input)
        return formula(input.double()).to(input.dtype)

    return function


def _series(x: Tensor, ratios: Sequence[float]) -> Tensor:
    """The power series that starts at 1, and whose coefficients have these ratios."""
    *lower, highest = itertools.accumulate(ratios, operator.mul, initial=1.0)
    total = x * highest
    for coefficient in reversed(lower[1:]):
        total = (total + coefficient) * x
    return total + 1


@_in_float64
def entr(input: Tensor) -> Tensor:
    """`-input * log(input)`, which is 0 at 0 and -inf below."""
    return where(input < 0, -math.inf, -input.xlogy(input))


@_in_float64
def erfcx(input: Tensor) -> Tensor:
    """`exp(input ** 2) * erfc(input)`, without overflow for a large input."""
    is_far = input > _FAR
    near, far = where(is_far, 0, input), where(is_far, input, _FAR)
    tail = _series(far**-2, [0.5 - k for k in range(1, 10)]) / far / math.sqrt(math.pi)
    return where(is_far, tail, near.square().exp() * near.erfc())


@_in_float64
def ndtr(input: Tensor) -> Tensor:
    """The probability that a standard normal number is below each element."""
    return (input / -_ROOT_2).erfc() / 2


@_in_float64
def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(input))`, which stays accurate in both tails."""
    is_low = input < -1
    low, high = where(is_low, input, -1) / _ROOT_2, where(is_low, 0, input)
    return where(is_low, (erfcx(-low) / 2).log() - low.square(), (-ndtr(-high)).log1p())


@_in_float64
def ndtri(input: Tensor) -> Tensor:
    """The inverse of `ndtr`."""
    is_tiny = (input > 0) & (input < 1e-3)  # where `2 * input - 1` would lose digits
    target = where(is_tiny, input, 1e-3).log()
    x = -(target * -2).sqrt()
    for step in range(5):  # Newton's method, whose last two steps give the derivatives
        x = x.detach() if step == 3 else x
        x = x - (log_ndtr(x) - target) * erfcx(x / -_ROOT_2) * math.sqrt(math.pi / 2)
    usual = where(is_tiny, 0.5, input.masked_fill(input < 0, math.nan))
    return where(is_tiny, x, (usual * 2 - 1).erfinv() * _ROOT_2)


def _bessel(x: Tensor, order: int, scaled: bool) -> Tensor:
    """The modified Bessel function of order 0 or 1, over `exp(abs(x))` if `scaled`."""
    is_far = x.abs() > _FAR
    near, far = where(is_far, 0, x), where(is_far, x.abs(), _FAR)
    head = _series(near.square() / 4, [1 / (k * (k + order)) for k in range(1, 38)])
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, 24)]
    tail = _series(1 / far, ratios) / (far * (2 * math.pi)).sqrt()
    if order:
        head, tail = head * near / 2, tail * x.detach().sign()
    if scaled:
        return where(is_far, tail, head / near.abs().exp())
    return where(is_far, tail * far.exp(), head)


@_in_float64
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _bessel(input, 0, scaled=False)


@_in_float64
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`"""
    return _bessel(input, 0, scaled=True)


@_in_float64
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""
    return _bessel(input, 1, scaled=False)


@_in_float64
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`"""
    return _bessel(input, 1, scaled=True)


def _binary(op: str, formula: Callable[..., Tensor], input: Operand, other: Operand) -> Tensor:
    x, y = (as_floating(op, each) for each in promote_to_tensors(op, input, other))
    real_array(op, x)
    return rounded_once(formula, x, y)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """`input * log1p(other)`, which is 0 where `input` is 0 and `other` is not NaN."""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        return x * where((x == 0) & ((y <= -1) | y.isinf()), 0, y).log1p()

    return _binary("xlog1py", formula, input, other)


def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    scale = math.log(2)
    return _binary(
        "logaddexp2", lambda x, y: (x * scale).logaddexp(y * scale) / scale, input, other
    )


def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`"""

    def formula(x: Tensor, y: Tensor) -> Tensor:
        half = (y.detach() / 2).trunc().nan_to_num(0, 0, 0)  # the whole power may not fit
        return x * half.exp2() * (y - half).exp2()

    return _binary("ldexp", formula, input, other)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
    real_array("mvlgamma", input := as_floating("mvlgamma", input))
    if whole_number("mvlgamma", "p", p) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, got {p}")
    total = sum((input.double() - k / 2).lgamma() for k in range(p))
    return add(total, p * (p - 1) / 4 * math.log(math.pi)).to(input.dtype)
