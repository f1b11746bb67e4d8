"""The native kernels that read bfloat16 as it is, so that the dispatcher need not widen it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from zgrad.backends import _native
from zgrad.backends.dtypes import DType, bfloat16, bool_, float32, int8, int32, int64, uint8, uint64
from zgrad.backends.storage import Array, empty_like

Function = Callable[..., Any]


class _Needs(NamedTuple):
    """A kernel's operands, by position."""

    narrow: Sequence[int] = ()  # must be bfloat16, if they are given
    small: Sequence[int] = ()  # are widened, if they are bfloat16


_FIRST = _Needs(narrow=[0])
_KERNELS = {
    "matmul": _Needs(),
    "grad_matmul": _Needs(),
    "add_matmul_": _Needs(),
    "linear": _Needs(small=[2]),
    "linear_activation": _Needs(small=[2]),
    "compressed_matmul": _Needs(small=[3]),
    "expand_rows": _FIRST,
    "attention": _Needs([0, 1, 2], [3]),
    "attention_backward": _Needs([0, 1, 2, 3, 5], [4]),
    **dict.fromkeys(["sum", "amax", "amin", "dropout"], _FIRST),
    "cross_entropy": _Needs([0], [2]),
    "cross_entropy_backward": _Needs([1], [0, 3, 4]),
    "cross_entropy_gradient_": _FIRST,
    "convolution": _Needs([0], [1, 2]),
    "convolution_transposed": _Needs([0], [1, 2]),
    "convolution_backward": _Needs([0, 1], [2]),
    **dict.fromkeys(["max_pool", "max_pool_indices", "avg_pool", "avg_pool_backward"], _FIRST),
    **dict.fromkeys(["interpolate", "interpolate_backward"], _FIRST),
    "max_pool_backward": _Needs([0, 1]),
    "batch_norm": _Needs([0], [1, 2, 3]),
    "batch_norm_backward": _Needs([0, 1, 4], [2, 3]),
    "group_norm": _Needs([0], [1, 2]),
    "group_norm_backward": _Needs([0, 1], [2, 3]),
}
_IN_PLACE = ("add_", "sub_", "mul_", "div_")
_ROTATIONS = {"rope": "rotate", "rope_backward": "rotate_back"}


def implementation(name: str, dtypes: Sequence[DType | None], wide: Function) -> Function | None:
    """For a kernel whose float32 form is `wide`, if it can take these dtypes."""
    if not set(dtypes) <= {None, float32, bfloat16, bool_, int8, uint8, int32, int64, uint64}:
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
    needs = _KERNELS[name]
    if any(dtypes[position] not in (bfloat16, None) for position in needs.narrow):
        return None
    small = [position for position in needs.small if dtypes[position] is bfloat16]
    return _widening(wide, small) if small else wide


def _widening(function: Function, positions: Sequence[int]) -> Function:
    def run(*args: Any) -> Any:
        wide = list(args)
        for position in positions:
            wide[position] = empty_like(args[position], float32._numpy)
            _native.cast(wide[position], args[position], True)
        return function(*wide)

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
