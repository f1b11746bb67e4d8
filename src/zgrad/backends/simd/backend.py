"""Presents the native module's functions under the kernels' names and signatures."""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends import _native
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.dtypes import (
    HALVES,
    DType,
    bfloat16,
    bool_,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
    uint32,
    uint64,
)
from zgrad.backends.simd import narrow, spatial
from zgrad.backends.storage import Array, empty

# Operands are float32, but for these: (kernel, position) and the dtypes that it takes.
_OTHER_OPERANDS = {
    ("embedding", 1): (int64,),
    ("embedding_backward", 1): (int64,),
    ("compressed_matmul", 1): (float32, int8, uint8),
    ("int8_linear", 1): (uint32,),
    ("add_int8_linear_", 2): (uint32,),
    ("expand_rows", 0): (float32, int8, uint8),
    ("expand_rows", 2): (int64,),
    ("cross_entropy", 1): (int64,),
    ("cross_entropy_backward", 2): (int64,),
    ("cross_entropy_gradient_", 1): (int64,),
    ("ctc", 2): (int64,),
    ("ctc", 3): (int64,),
    ("attention", 3): (float32, bool_, int32),
    ("attention_layer_norm", 3): (float32, bool_, int32),
    ("attention_backward", 4): (float32, bool_, int32),
    ("cached_attention_", 5): (int64,),
    ("adamw_step", 5): (float64,),
    # Seeds
    ("dropout", 2): (uint64,),
    ("attention", 7): (uint64,),
    ("attention_layer_norm", 10): (uint64,),
    ("attention_backward", 10): (uint64,),
}


class SimdBackend:
    name = "simd"

    def refusal(self, kernel: AnyKernel, dtypes: Sequence[DType | None]) -> str | None:
        if kernel.name not in _IMPLEMENTATIONS:
            return "no native kernel"
        if kernel.name == "copy":
            target, source = dtypes
            if any(dtype and dtype.is_complex for dtype in dtypes):
                return "no copy of complex numbers"
            if target is source or any({target, source} == {float32, half} for half in HALVES):
                return None
            return f"no cast from {source} to {target}"
        for position, dtype in enumerate(dtypes):
            if dtype and dtype not in _OTHER_OPERANDS.get((kernel.name, position), (float32,)):
                return f"no kernel for {dtype}"
        return None

    def implementation(self, kernel: AnyKernel) -> Callable[..., Any]:
        return _IMPLEMENTATIONS[kernel.name]

    def narrow_implementation(
        self, kernel: AnyKernel, dtypes: Sequence[DType | None]
    ) -> Callable[..., Any] | None:
        return narrow.implementation(kernel.name, dtypes, _IMPLEMENTATIONS[kernel.name])


def copy(target: Array, source: Array) -> None:
    if target.dtype == source.dtype:
        _native.copy(target, source)
    else:
        _native.cast(target, source, bfloat16._numpy in (target.dtype, source.dtype))


def _on_dense_target(function: Callable[..., Any], place: int = 0) -> Callable[..., Any]:
    """For a native function that can write its argument at `place` only if that is row-major."""

    def run(*args: Any) -> Any:
        if (target := args[place]).flags.c_contiguous:
            return function(*args)
        _native.copy(dense := empty(target.shape, target.dtype), target)
        result = function(*args[:place], dense, *args[place + 1 :])
        _native.copy(target, dense)
        return result

    return run


def gradient_products(
    grad: Array, a: Array, b: Array, want_a: bool, want_b: bool
) -> list[tuple[Array, Array, bool] | None]:
    """For each wanted gradient of `a @ b`: two factors, and whether to transpose their product.

    A column-major operand gets a column-major gradient, so that a weight's needs no copy.
    """

    def laid_out_as(model: Array, left: Array, right: Array) -> tuple[Array, Array, bool]:
        if model.strides[-2] < model.strides[-1]:
            return right.swapaxes(-1, -2), left.swapaxes(-1, -2), True
        return left, right, False

    return [
        laid_out_as(a, grad, b.swapaxes(-1, -2)) if want_a else None,
        laid_out_as(b, a.swapaxes(-1, -2), grad) if want_b else None,
    ]


def _grad_matmul(grad: Array, a: Array, b: Array, *wanted: bool) -> tuple[Array | None, ...]:
    """Each gradient has its operand's dtype."""

    def multiply(operand: Array, left: Array, right: Array, transposed: bool) -> Array:
        product = _native.gemm_as(left, right, operand.dtype)
        return product.swapaxes(-1, -2) if transposed else product

    for_a, for_b = gradient_products(grad, a, b, *wanted)
    return multiply(a, *for_a) if for_a else None, multiply(b, *for_b) if for_b else None


# A binding that has a kernel's name implements it, unless a later entry says otherwise.
_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    **{name: binding for name, binding in vars(_native).items() if callable(binding)},
    **_native.maps,
    **spatial.IMPLEMENTATIONS,
    **{f"{name}_": narrow.in_place(_native.maps[name]) for name in ("add", "sub", "mul", "div")},
    "copy": copy,
    "amax": lambda x, axes: _native.reduce(x, axes, "amax"),
    "amin": lambda x, axes: _native.reduce(x, axes, "amin"),
    "matmul": lambda a, b: _native.gemm(a, b, None),
    "grad_matmul": _grad_matmul,
    "add_matmul_": _on_dense_target(_native.gemm_add),
    "linear": lambda x, weight, bias: _native.gemm(x, weight.T, bias),
    "linear_activation": lambda x, weight, *rest: _native.gemm_activated(x, weight.T, *rest),
    "add_int8_linear_": _on_dense_target(_native.add_int8_linear),
    "softmax": lambda x: _native.softmax(x, False),
    "softmax_backward": lambda grad, y: _native.softmax_backward(grad, y, False),
    "log_softmax": lambda x: _native.softmax(x, True),
    "log_softmax_backward": lambda grad, y: _native.softmax_backward(grad, y, True),
    "layer_norm": lambda x, weight, bias, eps: _native.normalize(x, weight, bias, eps, True),
    "layer_norm_backward": lambda grad, x, weight, stats, *wanted: _native.normalize_backward(
        grad, x, weight, stats, True, *wanted
    ),
    "rms_norm": lambda x, weight, eps: _native.normalize(x, weight, None, eps, False),
    "rms_norm_backward": lambda grad, x, weight, stats, want_x, want_weight: (
        _native.normalize_backward(grad, x, weight, stats, False, want_x, want_weight, False)[:2]
    ),
    "rope": narrow.rotation(_native.maps["rotate"]),
    "rope_backward": narrow.rotation(_native.maps["rotate_back"]),
    "cached_attention_": _on_dense_target(_on_dense_target(_native.cached_attention), 1),
    "cross_entropy_gradient_": _on_dense_target(_native.cross_entropy_to_gradient),
    "grad_norm": _native.joint_norm,
}
