"""Casts, arithmetic, comparisons and activations."""

import math
from collections.abc import Callable
from typing import Any

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType, bool_
from zgrad.core import interop
from zgrad.core.tensor import Tensor
from zgrad.onnx.forms.form import (
    cast,
    common_dtype,
    computed,
    form,
    maybe_view,
    needs_opset,
    node,
    pointwise,
    scalar,
    working_dtype,
)
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.sizes import broadcast, is_symbolic
from zgrad.onnx.trace import current
from zgrad.onnx.values import value_of
from zgrad.ops import aliasing, casts, checks, promotion
from zgrad.ops.nn import activations, gated_units
from zgrad.ops.tensor.elementwise import (
    arithmetic,
    binary,
    bitwise,
    comparison,
    extrema,
    inplace,
    special,
    unary,
)

# A trace has no values to check, and no memory that a write could overlap.
form(checks.check_indices, aliasing.check_writable, interop.check_values)(lambda *_: None)
form(inplace._safe_to_read)(lambda source, _target: source)
form(casts.cast)(cast)
form(casts.clone)(lambda x, _format: value_of(current().lifted(x)).snapshot())
form(Tensor.is_contiguous)(lambda *_: False)  # a graph has no strides
form(casts.contiguous)(lambda x, _format: maybe_view(x, x.clone()))


def _floating(*operands: Any) -> DType:
    dtype = common_dtype(*operands)
    return dtype if dtype._has_gradients else dtypes.get_default_dtype()


def _of_floats(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(promotion.widened(x.to(_floating(x)))).to(_floating(x))


def _unary(op_type: str) -> Callable[[Tensor], Tensor]:
    return lambda x: computed(op_type, x)


def _rounding(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x) if x.is_floating_point() else x.clone()


def _small_or(x: Tensor, series: Tensor, otherwise: Tensor) -> Tensor:
    """Near zero, `otherwise` would lose every digit."""
    return series.where(x.abs() < 0.01, otherwise)


def _gelu(approximate: str) -> Callable[[Tensor], Tensor]:
    def gelu(x: Tensor) -> Tensor:
        if current().opset >= 20:
            return computed("Gelu", x, approximate=approximate)
        if approximate == "none":
            return x * ((x / math.sqrt(2)).erf() + 1) * 0.5
        return x * (((x + 0.044715 * x**3) * math.sqrt(2 / math.pi)).tanh() + 1) * 0.5

    return gelu


_SAME_NAMES = "exp log sqrt reciprocal erf sin cos tan asin acos atan sinh cosh asinh acosh atanh"
_FLOAT_FUNCTIONS: dict[Any, Callable[[Tensor], Tensor]] = {
    **{getattr(unary, name): _unary(name.title()) for name in _SAME_NAMES.split()},
    unary.rsqrt: lambda x: x.sqrt().reciprocal(),
    unary.expm1: lambda x: _small_or(x, x * (1 + x * (1 / 2 + x / 6)), x.exp() - 1),
    unary.log1p: lambda x: _small_or(x, x * (1 - x * (1 / 2 - x / 3)), (x + 1).log()),
    unary.exp2: lambda x: 2**x,
    unary.log2: lambda x: x.log() / math.log(2),
    unary.log10: lambda x: x.log() / math.log(10),
    unary.erfc: lambda x: 1 - x.erf(),
    unary.sinc: lambda x: ((math.pi * x).sin() / (math.pi * x)).where(x != 0, 1),
    activations.sigmoid: _unary("Sigmoid"),
    activations.tanh: _unary("Tanh"),
    activations._silu: lambda x: x * x.sigmoid(),
    activations._gelu: _gelu("none"),
    activations._gelu_tanh: _gelu("tanh"),
}
for op, function in _FLOAT_FUNCTIONS.items():
    form(op)(_of_floats(function))

form(unary.neg)(_unary("Neg"))
form(unary.abs)(_unary("Abs"))
form(unary.sign)(_unary("Sign"))
form(unary.square)(lambda x: x * x if x.dtype is not bool_ else x.long())
form(unary.floor)(_rounding(_unary("Floor")))
form(unary.ceil)(_rounding(_unary("Ceil")))
form(unary.trunc)(_rounding(lambda x: x.ceil().where(x < 0, x.floor())))
form(activations.relu)(lambda x: computed("Relu", x) if x.is_floating_point() else x.clamp(min=0))
form(activations._elu)(lambda x, alpha: computed("Elu", x, alpha=alpha))
form(activations._softplus)(lambda x, limit: x.where(x > limit, computed("Softplus", x)))
form(gated_units.swiglu)(lambda gate, up: activations.silu(gate) * up)


@form(unary.round)
def _round(x: Tensor, decimals: int) -> Tensor:
    if decimals:
        return ((x * 10.0**decimals).round() / 10.0**decimals).to(x.dtype)
    return _rounding(_unary("Round"))(x)


@form(activations.leaky_relu)
def _leaky_relu(x: Tensor, slope: float, in_place: bool) -> Any:
    return NotImplemented if in_place else computed("LeakyRelu", x, alpha=float(slope))


def _binary(op_type: str, **attributes: Any) -> Callable[[Any, Any], Tensor]:
    return lambda a, b: pointwise(op_type, common_dtype(a, b), a, b, **attributes)


def _scaled(op_type: str) -> Callable[[Any, Any, Any], Tensor]:
    def combine(a: Any, b: Any, alpha: Any) -> Tensor:
        dtype, is_plain = common_dtype(a, b), not is_symbolic(alpha) and alpha == 1
        return pointwise(op_type, dtype, a, b if is_plain else scalar(b, dtype) * alpha)

    return combine


form(arithmetic.add)(_scaled("Add"))
form(arithmetic.sub)(_scaled("Sub"))
form(arithmetic.mul)(_binary("Mul"))
form(extrema.maximum)(_binary("Max"))
form(extrema.minimum)(_binary("Min"))
form(binary.fmod)(_binary("Mod", fmod=1))
form(extrema.fmax)(lambda a, b: a.where(b.isnan() | (a > b), b))
form(extrema.fmin)(lambda a, b: a.where(b.isnan() | (a < b), b))


@form(arithmetic.pow)
def _pow(a: Any, b: Any) -> Tensor:
    power = pointwise("Pow", dtype := common_dtype(a, b), a, b)
    if dtype.is_floating_point:
        return power
    return power.masked_fill((scalar(b, dtype) < 0) & (scalar(a, dtype) == 0), 0)


@form(arithmetic.remainder)
def _remainder(a: Any, b: Any) -> Any:
    if not (dtype := common_dtype(a, b)).is_floating_point:
        return pointwise("Mod", dtype, a, b)
    rest = pointwise("Mod", dtype, a, b, fmod=1)
    return (rest + b).where((rest != 0) & ((rest < 0) ^ (b < 0)), rest)


@form(arithmetic.div)
def _div(a: Any, b: Any, rounding_mode: str | None) -> Tensor:
    if rounding_mode is None:
        return pointwise("Div", _floating(a, b), a, b)
    dtype = common_dtype(a, b)
    if rounding_mode == "floor":
        return pointwise("Div", dtype, a - _remainder(a, b), b).round()
    return pointwise("Div", dtype, a, b).trunc()


form(arithmetic.floor_divide)(lambda a, b: _div(a, b, "floor"))


@form(extrema.clamp)
def _clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    dtype = common_dtype(*(each for each in (x, low, high) if each is not None))
    x = x if low is None else pointwise("Max", dtype, x, low)
    return x if high is None else pointwise("Min", dtype, x, high)


@form(binary.logaddexp)
def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return a.maximum(b) + (-(a - b).abs().where(a != b, 0)).exp().log1p()


form(binary.hypot)(lambda a, b: (a * a + b * b).sqrt())
form(binary.copysign)(
    lambda a, b: a.abs() * (1 - 2 * scalar(b, _floating(a, b)).signbit()).to(_floating(a, b))
)
form(comparison.signbit)(lambda x: (x < 0) | (1 / x < 0))


@form(binary.xlogy)
def _xlogy(x: Any, y: Any) -> Any:
    x, y = (scalar(each, _floating(x, y)) for each in (x, y))
    return (x * y.log()).where((x != 0) | y.isnan(), 0)


@form(binary.atan2)
def _atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = (y / x).where(y != 0, 0).atan()
    return angle.where(x >= 0, (angle + math.pi).where(y >= 0, angle - math.pi))


def _compared(op_type: str) -> Callable[[Any, Any], Tensor]:
    def compare(a: Any, b: Any) -> Tensor:
        dtype = common_dtype(a, b)
        if dtype.is_floating_point:  # a number is rounded to it first
            a, b = scalar(a, dtype), scalar(b, dtype)
        wide = dtype if dtype.is_floating_point else dtypes.int64
        return pointwise(op_type, wide, a, b, result=bool_)

    return compare


form(comparison.eq)(_compared("Equal"))
form(comparison.ne)(lambda a, b: ~comparison.eq(a, b))
form(comparison.lt)(_compared("Less"))
form(comparison.le)(_compared("LessOrEqual"))
form(comparison.gt)(_compared("Greater"))
form(comparison.ge)(_compared("GreaterOrEqual"))
form(comparison.isnan)(lambda x: pointwise("IsNaN", _floating(x), x, result=bool_))
form(comparison.isinf)(lambda x: x.abs() == math.inf)
form(comparison.isfinite)(lambda x: x.abs() < math.inf)


@form(comparison.where)
def _where(condition: Tensor, a: Any, b: Any) -> Any:
    if a is None:
        return condition.nonzero(as_tuple=True)
    dtype = common_dtype(a, b)
    a, b = (scalar(x, dtype).to(working_dtype(dtype)) for x in (a, b))
    shape = broadcast(condition.shape, a.shape, b.shape)
    return cast(node("Where", condition.bool(), a, b, shape=shape, dtype=a.dtype), dtype)


form(comparison.masked_fill)(lambda x, mask, value: _where(mask, scalar(value, x.dtype), x))


def _logical(op_type: str) -> Callable[..., Tensor]:
    def combine(*operands: Any) -> Tensor:
        flags = [scalar(x, bool_) for x in operands]
        return node(op_type, *flags, shape=broadcast(*(x.shape for x in flags)))

    return combine


def _bitwise(op_type: str) -> Callable[..., Tensor]:
    def combine(*operands: Any) -> Tensor:
        if (dtype := common_dtype(*operands)) is bool_:
            return _logical(op_type)(*operands)
        needs_opset(18)
        return pointwise(f"Bitwise{op_type}", dtype, *operands)

    return combine


for name in ("and", "or", "xor", "not"):
    form(getattr(bitwise, f"logical_{name}"))(_logical(name.title()))
    form(getattr(bitwise, f"bitwise_{name}"))(_bitwise(name.title()))


@form(special.erfcx, special.ndtr, special.log_ndtr)
def _tails(_input: Tensor) -> Tensor:
    raise Unexportable("needs the tail of erfc, which ONNX's Erf cannot give")
