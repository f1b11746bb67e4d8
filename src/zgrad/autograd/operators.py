"""The part of Tensor's method table that holds the in-place forms and the operators."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.core.tensor import Tensor
from zgrad.ops import casts
from zgrad.ops.linalg import products
from zgrad.ops.nn import activations
from zgrad.ops.promotion import Operand, is_operand
from zgrad.ops.tensor import creation, diagonals, norms, scans, views
from zgrad.ops.tensor.elementwise import (
    arithmetic,
    binary,
    bitwise,
    comparison,
    extrema,
    inplace,
    unary,
)
from zgrad.ops.tensor.elementwise.inplace import in_place, reshaping_in_place
from zgrad.ops.tensor.indexing import scattering

Operator = Callable[[Any, Operand], Tensor]


def _operator(op: Callable[..., Tensor]) -> Operator:
    def method(self: Tensor, other: Any) -> Any:
        if isinstance(other, Tensor) or is_operand(other):
            return op(self, other)
        if isinstance(other, np.ndarray):
            return op(self, creation.as_tensor(other))
        return NotImplemented  # a foreign type may have an operator of its own

    return method


def _reflected(op: Callable[..., Tensor]) -> Operator:
    return _operator(lambda self, other: op(other, self))


class Operators:
    add_ = inplace.add_
    sub_ = inplace.sub_
    mul_ = inplace.mul_
    div_ = inplace.div_
    relu_ = activations.relu_
    floor_divide_ = in_place(arithmetic.floor_divide)
    remainder_ = in_place(arithmetic.remainder)
    pow_ = in_place(arithmetic.pow)
    clamp_ = clip_ = in_place(extrema.clamp)
    lerp_ = in_place(arithmetic.lerp)
    addcmul_ = in_place(arithmetic.addcmul)
    addcdiv_ = in_place(arithmetic.addcdiv)
    atan2_ = in_place(binary.atan2)
    hypot_ = in_place(binary.hypot)
    copysign_ = in_place(binary.copysign)
    xlogy_ = in_place(binary.xlogy)
    fmod_ = in_place(binary.fmod)
    clamp_min_ = in_place(extrema.clamp_min)
    clamp_max_ = in_place(extrema.clamp_max)
    heaviside_ = in_place(binary.heaviside)
    logical_xor_ = in_place(bitwise.logical_xor)
    gcd_ = in_place(arithmetic.gcd)
    lcm_ = in_place(arithmetic.lcm)
    addmv_ = in_place(products.addmv)
    addmm_ = in_place(products.addmm)
    baddbmm_ = in_place(products.baddbmm)
    addbmm_ = in_place(products.addbmm)
    addr_ = in_place(products.addr)
    renorm_ = in_place(norms.renorm)
    neg_ = in_place(unary.neg)
    abs_ = in_place(unary.abs)
    sign_ = in_place(unary.sign)
    floor_ = in_place(unary.floor)
    ceil_ = in_place(unary.ceil)
    round_ = in_place(unary.round)
    exp_ = in_place(unary.exp)
    expm1_ = in_place(unary.expm1)
    log_ = in_place(unary.log)
    log1p_ = in_place(unary.log1p)
    sqrt_ = in_place(unary.sqrt)
    rsqrt_ = in_place(unary.rsqrt)
    square_ = in_place(unary.square)
    reciprocal_ = in_place(unary.reciprocal)
    sin_ = in_place(unary.sin)
    cos_ = in_place(unary.cos)
    erf_ = in_place(unary.erf)
    trunc_ = in_place(unary.trunc)
    frac_ = in_place(unary.frac)
    exp2_ = in_place(unary.exp2)
    log2_ = in_place(unary.log2)
    log10_ = in_place(unary.log10)
    tan_ = in_place(unary.tan)
    asin_ = in_place(unary.asin)
    acos_ = in_place(unary.acos)
    atan_ = in_place(unary.atan)
    sinh_ = in_place(unary.sinh)
    cosh_ = in_place(unary.cosh)
    asinh_ = in_place(unary.asinh)
    acosh_ = in_place(unary.acosh)
    atanh_ = in_place(unary.atanh)
    erfc_ = in_place(unary.erfc)
    erfinv_ = in_place(unary.erfinv)
    lgamma_ = in_place(unary.lgamma)
    digamma_ = in_place(unary.digamma)
    logit_ = in_place(unary.logit)
    sinc_ = in_place(unary.sinc)
    deg2rad_ = in_place(unary.deg2rad)
    rad2deg_ = in_place(unary.rad2deg)
    nan_to_num_ = in_place(unary.nan_to_num)
    sigmoid_ = in_place(activations.sigmoid)
    tanh_ = in_place(activations.tanh)
    bitwise_and_ = in_place(bitwise.bitwise_and)
    bitwise_or_ = in_place(bitwise.bitwise_or)
    bitwise_xor_ = in_place(bitwise.bitwise_xor)
    bitwise_not_ = in_place(bitwise.bitwise_not)
    logical_and_ = in_place(bitwise.logical_and)
    logical_or_ = in_place(bitwise.logical_or)
    logical_not_ = in_place(bitwise.logical_not)
    eq_ = in_place(comparison.eq)
    ne_ = in_place(comparison.ne)
    lt_ = in_place(comparison.lt)
    le_ = in_place(comparison.le)
    gt_ = in_place(comparison.gt)
    ge_ = in_place(comparison.ge)
    bitwise_left_shift_ = in_place(bitwise.bitwise_left_shift)
    bitwise_right_shift_ = in_place(bitwise.bitwise_right_shift)
    masked_fill_ = in_place(comparison.masked_fill)
    scatter_ = in_place(scattering.scatter)
    scatter_add_ = in_place(scattering.scatter_add)
    tril_ = in_place(diagonals.tril)
    triu_ = in_place(diagonals.triu)
    scatter_reduce_ = in_place(scattering.scatter_reduce)
    index_add_ = in_place(scattering.index_add)
    index_copy_ = in_place(scattering.index_copy)
    index_fill_ = in_place(scattering.index_fill)
    index_put_ = in_place(scattering.index_put)
    masked_scatter_ = in_place(scattering.masked_scatter)
    cumsum_ = in_place(scans.cumsum)
    cumprod_ = in_place(scans.cumprod)
    squeeze_ = reshaping_in_place(views.squeeze)
    unsqueeze_ = reshaping_in_place(views.unsqueeze)
    transpose_ = reshaping_in_place(views.transpose)
    t_ = reshaping_in_place(views.t)

    __pos__ = casts.itself
    __hash__ = object.__hash__
    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__ = _operator(comparison.lt)
    __le__ = _operator(comparison.le)
    __gt__ = _operator(comparison.gt)
    __ge__ = _operator(comparison.ge)
    __matmul__ = _operator(products.matmul)
    __add__ = _operator(arithmetic.add)
    __radd__ = _reflected(arithmetic.add)
    __iadd__ = _operator(add_)
    __sub__ = _operator(arithmetic.sub)
    __rsub__ = _reflected(arithmetic.sub)
    __isub__ = _operator(sub_)
    __mul__ = _operator(arithmetic.mul)
    __rmul__ = _reflected(arithmetic.mul)
    __imul__ = _operator(mul_)
    __truediv__ = _operator(arithmetic.div)
    __rtruediv__ = _reflected(arithmetic.div)
    __itruediv__ = _operator(div_)
    __floordiv__ = _operator(arithmetic.floor_divide)
    __rfloordiv__ = _reflected(arithmetic.floor_divide)
    __ifloordiv__ = _operator(floor_divide_)
    __mod__ = _operator(arithmetic.remainder)
    __rmod__ = _reflected(arithmetic.remainder)
    __imod__ = _operator(remainder_)
    __pow__ = _operator(arithmetic.pow)
    __rpow__ = _reflected(arithmetic.pow)
    __ipow__ = _operator(pow_)
    __xor__ = _operator(bitwise.bitwise_xor)
    __rxor__ = _reflected(bitwise.bitwise_xor)
    __ixor__ = _operator(bitwise_xor_)
    __and__ = _operator(bitwise.bitwise_and)
    __rand__ = _reflected(bitwise.bitwise_and)
    __iand__ = _operator(bitwise_and_)
    __or__ = _operator(bitwise.bitwise_or)
    __ror__ = _reflected(bitwise.bitwise_or)
    __ior__ = _operator(bitwise_or_)
    __lshift__ = _operator(bitwise.bitwise_left_shift)
    __rlshift__ = _reflected(bitwise.bitwise_left_shift)
    __ilshift__ = _operator(bitwise_left_shift_)
    __rshift__ = _operator(bitwise.bitwise_right_shift)
    __rrshift__ = _reflected(bitwise.bitwise_right_shift)
    __irshift__ = _operator(bitwise_right_shift_)
