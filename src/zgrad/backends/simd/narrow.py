"""The native kernels that read bfloat16 as it is, so that the dispatcher need not widen it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from zgrad.backends import _native
from zgrad.backends.dtypes import DType, bfloat16, bool_, float32, int8, int64, uint8
from zgrad.backends.storage import Array, empty_like

Function = Callable[..., Any]

# For each kernel, the operands that must be bfloat16, and one that must be widened if it is.
_KERNELS: dict[str, tuple[Sequence[int], int | None]] = {
    "matmul": ((), None),
    "grad_matmul": ((), None),
    "add_matmul_": ((), None),
    "linear": ((), 2),
    "linear_activation": ((), 2),
    "compressed_matmul": ((), 3),
    "expand_rows": ((0,), None),
    "attention": ((0, 1, 2), 3),
    "attention_backward": ((0, 1, 2, 3, 5), 4),
}
_IN_PLACE = ("add_", "sub_", "mul_", "div_")
_ROTATIONS = {"rope": "rotate", "rope_backward": "rotate_back"}


def implementation(name: str, dtypes: Sequence[DType | None], wide: Function) -> Function | None:
    """For a kernel whose float32 form is `wide`, if it can take these dtypes."""
    if not set(dtypes) <= {None, float32, bfloat16, bool_, int8, uint8, int64}:
        return None
    result = next(dtype for dtype in dtypes if dtype and dtype.is_floating_point)._numpy
    if name in _native.half_maps:
        return partial(_native.half_maps[name], result)
    if name in _IN_PLACE:
        return in_place(partial(_native.half_maps[name[:-1]], result))
    if name in _ROTATIONS:
        return rotation(partial(_native.half_maps[_ROTATIONS[name]], result))
    if name not in _KERNELS:
        return None
    narrow, small = _KERNELS[name]
    if any(dtypes[position] is not bfloat16 for position in narrow):
        return None
    return wide if small is None or dtypes[small] is not bfloat16 else _widening(wide, small)


def _widening(function: Function, position: int) -> Function:
    def run(*args: Any) -> Any:
        _native.cast(wide := empty_like(args[position], float32._numpy), args[position], True)
        return function(*args[:position], wide, *args[position + 1 :])

    return run


def in_place(function: Function) -> Callable[[Array, Array | float], None]:
    def update(target: Array, other: Array | float) -> None:
        function(target, other, target)

    return update


def rotation(rotate: Function) -> Callable[[Array, Array, Array], Array]:
    def rope(x: Array, cos: Array, sin: Array) -> Array:
        out, half = empty_like(x, x.dtype), x.shape[-1] // 2
        rotate(x[..., :half], x[..., half:], cos, sin, out[..., :half], out[..., half:])
        return out

    return rope
