"""Every kernel, declared once: its reference, category, arity and FLOP formula."""

from collections.abc import Callable
from typing import Any

from zgrad.backends import flops
from zgrad.backends.dispatch import Kernel
from zgrad.backends.flops import per_element
from zgrad.backends.reference import activations as act
from zgrad.backends.reference import attention as attn
from zgrad.backends.reference import (
    bits,
    layers,
    movement,
    optimizers,
    ordering,
    products,
    reductions,
    scans,
    special,
)
from zgrad.backends.reference import dropout as drop
from zgrad.backends.reference import elementwise as ew
from zgrad.backends.storage import Array

Elementwise = Kernel[..., Array]


def _elementwise(reference: Callable[..., Any], arity: int, count: int = 1) -> Elementwise:
    """Operands broadcast, and any but one may be a Python number."""
    return Kernel(reference, "elementwise", arity, flops.per_result(count))


def _in_place(reference: Callable[..., None]) -> Kernel[..., None]:
    return Kernel(reference, "elementwise", 2, per_element(1), writes=1)


neg = _elementwise(ew.neg, 1)
abs = _elementwise(ew.abs, 1)
sign = _elementwise(ew.sign, 1)
floor = _elementwise(ew.floor, 1)
ceil = _elementwise(ew.ceil, 1)
round = _elementwise(ew.round, 1)
trunc = _elementwise(ew.trunc, 1)
exp = _elementwise(ew.exp, 1)
expm1 = _elementwise(ew.expm1, 1)
log = _elementwise(ew.log, 1)
log1p = _elementwise(ew.log1p, 1)
sqrt = _elementwise(ew.sqrt, 1)
rsqrt = _elementwise(ew.rsqrt, 1, 2)
sin = _elementwise(ew.sin, 1)
cos = _elementwise(ew.cos, 1)
log2 = _elementwise(ew.log2, 1)
log10 = _elementwise(ew.log10, 1)
exp2 = _elementwise(ew.exp2, 1)
tan = _elementwise(ew.tan, 1)
asin = _elementwise(ew.asin, 1)
acos = _elementwise(ew.acos, 1)
atan = _elementwise(ew.atan, 1)
sinh = _elementwise(ew.sinh, 1)
cosh = _elementwise(ew.cosh, 1)
asinh = _elementwise(ew.asinh, 1)
acosh = _elementwise(ew.acosh, 1)
atanh = _elementwise(ew.atanh, 1)
erf = _elementwise(ew.erf, 1)
erfc = _elementwise(ew.erfc, 1)
erfinv = _elementwise(special.erfinv, 1)
lgamma = _elementwise(special.lgamma, 1)
polygamma = _elementwise(special.polygamma, 1)
bitwise_not = _elementwise(ew.bitwise_not, 1)

add = _elementwise(ew.add, 2)
sub = _elementwise(ew.sub, 2)
mul = _elementwise(ew.mul, 2)
div = _elementwise(ew.div, 2)
pow = _elementwise(ew.pow, 2)
floor_divide = _elementwise(ew.floor_divide, 2)
trunc_divide = _elementwise(ew.trunc_divide, 2)
remainder = _elementwise(ew.remainder, 2)
fmod = _elementwise(ew.fmod, 2)
gcd = _elementwise(ew.gcd, 2)
atan2 = _elementwise(ew.atan2, 2)
hypot = _elementwise(ew.hypot, 2)
copysign = _elementwise(ew.copysign, 2)
logaddexp = _elementwise(ew.logaddexp, 2, 4)
xlogy = _elementwise(ew.xlogy, 2, 2)
maximum = _elementwise(ew.maximum, 2)
minimum = _elementwise(ew.minimum, 2)
eq = _elementwise(ew.eq, 2)
ne = _elementwise(ew.ne, 2)
lt = _elementwise(ew.lt, 2)
le = _elementwise(ew.le, 2)
bitwise_and = _elementwise(ew.bitwise_and, 2)
bitwise_or = _elementwise(ew.bitwise_or, 2)
bitwise_xor = _elementwise(ew.bitwise_xor, 2)
where = _elementwise(ew.where, 3)

shift_left = _elementwise(bits.shift_left, 2)
shift_right_logical = _elementwise(bits.shift_right_logical, 2)
shift_right_arithmetic = _elementwise(bits.shift_right_arithmetic, 2)
bit_count = _elementwise(bits.bit_count, 1)
leading_zeros = _elementwise(bits.leading_zeros, 1)
total_order = Kernel(ordering.total_order, "elementwise", 1, flops.none, converts=True)

add_ = _in_place(ew.add_)
sub_ = _in_place(ew.sub_)
mul_ = _in_place(ew.mul_)
div_ = _in_place(ew.div_)

relu = _elementwise(act.relu, 1)
relu_backward = _elementwise(act.relu_backward, 2)
leaky_relu = _elementwise(act.leaky_relu, 2)
leaky_relu_backward = _elementwise(act.leaky_relu_backward, 3)
sigmoid = _elementwise(act.sigmoid, 1, 3)
sigmoid_backward = _elementwise(act.sigmoid_backward, 2, 3)
tanh = _elementwise(act.tanh, 1)
tanh_backward = _elementwise(act.tanh_backward, 2, 3)
silu = _elementwise(act.silu, 1, 4)
silu_backward = _elementwise(act.silu_backward, 2, 8)
gelu = _elementwise(act.gelu, 1, 5)
gelu_backward = _elementwise(act.gelu_backward, 2, 11)
gelu_tanh = _elementwise(act.gelu_tanh, 1, 8)
gelu_tanh_backward = _elementwise(act.gelu_tanh_backward, 2, 16)
swiglu = _elementwise(act.swiglu, 2, 5)
swiglu_backward = Kernel(act.swiglu_backward, "elementwise", 3, flops.per_result(11))

copy = Kernel(movement.copy, "movement", 2, flops.none, writes=1, converts=True)
take = Kernel(movement.take, "movement", 1, flops.none, converts=True)
put = Kernel(movement.put, "movement", 2, flops.none, writes=1)
put_reduced = Kernel(scans.put_reduced, "movement", 2, per_element(1), writes=1)
nonzero = Kernel(movement.nonzero, "movement", 1, flops.none)

sum = Kernel(reductions.sum, "reduction", 1, per_element(1))
amax = Kernel(reductions.amax, "reduction", 1, per_element(1))
amin = Kernel(reductions.amin, "reduction", 1, per_element(1))
argmax = Kernel(reductions.argmax, "reduction", 1, per_element(1))
argmin = Kernel(reductions.argmin, "reduction", 1, per_element(1))
prod = Kernel(scans.prod, "reduction", 1, per_element(1))
reduce_bitwise = Kernel(bits.reduce_bitwise, "reduction", 1, per_element(1))

cumsum = Kernel(scans.cumsum, "scan", 1, per_element(1))
cumprod = Kernel(scans.cumprod, "scan", 1, per_element(1))
logcumsumexp = Kernel(scans.logcumsumexp, "scan", 1, per_element(4))
running_extreme = Kernel(scans.running_extreme, "scan", 1, per_element(1))

argsort = Kernel(ordering.argsort, "ordering", 1, flops.none)
searchsorted = Kernel(ordering.searchsorted, "ordering", 2, flops.none)

matmul = Kernel(products.matmul, "matmul", 2, flops.matmul)
grad_matmul = Kernel(products.grad_matmul, "matmul", 3, flops.grad_matmul)
add_matmul_ = Kernel(products.add_matmul_, "matmul", 3, flops.add_matmul, writes=1)
linear = Kernel(products.linear, "matmul", 3, flops.linear)
linear_activation = Kernel(products.linear_activation, "matmul", 3, flops.linear)

softmax = Kernel(layers.softmax, "normalization", 1, per_element(5))
softmax_backward = Kernel(layers.softmax_backward, "normalization", 2, per_element(4))
log_softmax = Kernel(layers.log_softmax, "normalization", 1, per_element(5))
log_softmax_backward = Kernel(layers.log_softmax_backward, "normalization", 2, per_element(4))
rms_norm = Kernel(layers.rms_norm, "normalization", 2, per_element(4))
rms_norm_backward = Kernel(layers.rms_norm_backward, "normalization", 4, per_element(9))
layer_norm = Kernel(layers.layer_norm, "normalization", 3, per_element(7))
layer_norm_backward = Kernel(layers.layer_norm_backward, "normalization", 4, per_element(13))

embedding = Kernel(layers.embedding, "movement", 2, flops.none)
embedding_backward = Kernel(layers.embedding_backward, "movement", 2, per_element(1))
dropout = Kernel(drop.dropout, "random", 1, per_element(1))
random_bits = Kernel(bits.random_bits, "random", 1, flops.none)

rope = Kernel(attn.rope, "attention", 3, per_element(3))
rope_backward = Kernel(attn.rope_backward, "attention", 3, per_element(3))
attention = Kernel(attn.attention, "attention", 4, flops.attention)
attention_backward = Kernel(attn.attention_backward, "attention", 7, flops.attention_backward)

cross_entropy = Kernel(layers.cross_entropy, "loss", 3, per_element(4), stays_wide=True)
cross_entropy_backward = Kernel(layers.cross_entropy_backward, "loss", 5, per_element(4))
cross_entropy_gradient_ = Kernel(
    layers.cross_entropy_gradient_, "loss", 2, per_element(5), writes=1, stays_wide=True
)

grad_norm = Kernel(optimizers.grad_norm, "optimizer", 1, flops.grad_norm, stays_wide=True)
adamw_step = Kernel(optimizers.adamw_step, "optimizer", 6, per_element(14), writes=4)
