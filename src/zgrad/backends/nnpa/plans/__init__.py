"""How each kernel runs on the device.

A planner takes the device and the kernel's arguments, with an Argument for each array. It raises
Declined, or gives a plan. Of several, the first that has an operand on the device runs, or else the
last.
"""

from collections.abc import Callable
from functools import partial

from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.plans import (
    attention,
    elementwise,
    images,
    int8,
    norms,
    products,
    recurrent,
)

Planner = Callable[..., Plan | list[Plan]]

_UNARY = ("relu", "tanh", "sigmoid", "exp", "log", "sqrt", "rsqrt", "silu", "gelu", "gelu_tanh")
_BINARY = ("add", "sub", "mul", "div", "minimum", "maximum")

# Those that may leave the CPU in a backward pass too.
IN_BACKWARD: dict[str, Planner] = {
    "grad_matmul": products.grad_matmul,
    "add_matmul_": products.add_matmul_,
    "compressed_matmul": products.compressed_matmul,
    "int8_linear": int8.int8_linear,
    "add_int8_linear_": int8.add_int8_linear_,
    "attention_backward": attention.attention_backward,
}
PLANNERS: dict[str, Planner] = {
    **IN_BACKWARD,
    **{name: partial(elementwise.unary, name=name) for name in _UNARY},
    **{name: partial(elementwise.binary, name=name) for name in _BINARY},
    "leaky_relu": elementwise.leaky_relu,
    "swiglu": elementwise.swiglu,
    "softmax": partial(elementwise.softmax, log=False),
    "log_softmax": partial(elementwise.softmax, log=True),
    "matmul": products.matmul,
    "linear": products.linear,
    "convolution": images.convolution,
    "max_pool": partial(images.pool, name="max_pool"),
    "avg_pool": partial(images.pool, name="avg_pool"),
    "attention": attention.attention,
    "layer_norm": norms.normalize,
    "rms_norm": lambda device, x, weight, eps: norms.normalize(device, x, weight, None, eps, False),
    "recurrent_layer": recurrent.recurrent_layer,
}
