"""Records of `zgrad.quantization`. Their definitions take one Python number at a time.

Rounding has no derivative for finite differences to check, so what is rounded here is constant.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from zgrad.testing.ops.records import Call, Op, Values, below, constant, positive, real

_LARGEST = {"int8": 127, "int4": 7, "e4m3": 448, "e5m2": 57344}


def _each(framework: Any, formula: Callable[..., Any], dtype: Any, x: Any, *blocks: Any) -> Any:
    """`formula` of each element, and of its block's element in each of `blocks`."""

    def own(values: Any, at: tuple[int, ...]) -> Any:
        if not framework.is_tensor(values):
            return values
        sizes = zip(at, values.shape, x.shape, strict=False)
        return values[tuple(i * count // size for i, count, size in sizes)]

    result = framework.zeros(x.shape, dtype=dtype)
    for at in itertools.product(*map(range, x.shape)):
        result[at] = formula(x[at].item(), *(own(values, at) for values in blocks))
    return result


def _level(x: float, scale: Any, zero: Any, format: str) -> int:
    largest = _LARGEST[format]
    return min(max(round(x / float(scale)) + int(zero), -largest - 1), largest)


def _fp8_number(code: int, format: str) -> float:
    """For a finite code."""
    bits, bias = (3, 7) if format == "e4m3" else (2, 15)
    exponent, mantissa = divmod(code % 128, 2**bits)
    fraction = mantissa / 2**bits
    magnitude = (bool(exponent) + fraction) * 2.0 ** (max(exponent, 1) - bias)
    return float(-magnitude if code >= 128 else magnitude)


def _fp8_code(x: float, format: str) -> int:
    finite = [code for code in range(128) if _fp8_number(code, format) <= _LARGEST[format]]
    nearest = min(finite, key=lambda code: (abs(_fp8_number(code, format) - abs(x)), code % 2))
    return nearest + 128 * (x < 0)


def _quantize_int8(framework: Any, x: Any, scale: Any, zero_point: Any = 0) -> Any:
    return _each(framework, _level, framework.int8, x, scale, zero_point, "int8")


def _quantize_int4(framework: Any, x: Any, scale: Any, zero_point: Any = 0) -> Any:
    halves = _each(framework, _level, framework.int64, x, scale, zero_point, "int4") % 16
    return (halves[..., 0::2] + 16 * halves[..., 1::2]).to(framework.uint8)


def _quantize_fp8(framework: Any, x: Any, scale: Any = 1.0, format: str = "e4m3") -> Any:
    return _each(framework, lambda v, s: _fp8_code(v / float(s), format), framework.uint8, x, scale)


def _dequantize_int8(framework: Any, codes: Any, scale: Any, zero_point: Any = 0) -> Any:
    dtype = getattr(scale, "dtype", framework.float32)
    return _each(framework, lambda q, s, z: (q - int(z)) * s, dtype, codes, scale, zero_point)


def _dequantize_int4(framework: Any, codes: Any, *options: Any) -> Any:
    halves = framework.stack([codes.long() % 16, codes.long() // 16], -1).flatten(-2)
    return _dequantize_int8(framework, halves - 16 * (halves > 7), *options)


def _dequantize_fp8(framework: Any, codes: Any, scale: Any = 1.0, format: str = "e4m3") -> Any:
    dtype = getattr(scale, "dtype", framework.float32)
    return _each(framework, lambda code, s: _fp8_number(code, format) * s, dtype, codes, scale)


def _absmax_scale(
    framework: Any, x: Any, format: str = "int8", dim: Any = None, block_size: Any = None
) -> Any:
    if block_size:
        peaks = framework.stack([block.amax(-1) for block in x.abs().split(block_size, -1)], -1)
    elif dim is not None:
        peaks = x.abs().amax([d for d in range(x.ndim) if d != dim % x.ndim], keepdim=True)
    else:
        peaks = x.new_tensor(max(map(abs, x.flatten().tolist()), default=_LARGEST[format]))
    return peaks / _LARGEST[format]


def _fake_quantize(
    framework: Any, x: Any, scale: Any = None, format: str = "int8", zero_point: Any = 0
) -> Any:
    def rounded(v: float, s: Any, zero: Any) -> Any:
        if format.startswith("int"):
            return (_level(v, s, zero, format) - int(zero)) * s
        return _fp8_number(_fp8_code(v / float(s), format), format) * s

    scale = _absmax_scale(framework, x, format) if scale is None else scale
    return _each(framework, rounded, x.dtype, x, scale, zero_point)


def _floats(reach: float, *shape: int) -> Values:
    return Values(shape, -reach, reach, differentiable=False)


def _bytes(*shape: int, low: int = 0, high: int = 256) -> Values:
    return Values(shape, low, high, "int8" if low < 0 else "uint8")


def _quantizing(reach: float) -> list[Call]:
    """For the whole tensor, each row and each block; some values are out of range."""
    x = _floats(reach, 2, 6)
    scales = 0.5, constant(), constant(2, 1), constant(2, 3)
    return [*(Call(x, scale) for scale in scales), Call(_floats(1, 0, 2), constant(0, 1))]


_X, _SIGNED = _floats(9, 2, 6), _bytes(2, 6, low=-128, high=128)
_SHIFTED = Call(_X, constant(1, 6), below(5, 1, 6, low=-5))
_BAD_SCALES = [
    Call(_X, 0.0),
    Call(_X, constant(2)),
    Call(_X, constant(2, 4)),
    Call(below(3, 2), 1.0),
]

_FUNCTIONS = [
    Op(
        "absmax_scale",
        [
            Call(_X),
            Call(_floats(9, 2, 3, 2), "e4m3", dim=-2),
            Call(_X, "int4", block_size=2),
            Call(constant(), "e5m2"),
            Call(constant(0, 2)),
        ],
        [Call(_X, "int2"), Call(_X, dim=2), Call(_X, block_size=4), Call(_X, dim=0, block_size=2)],
        _absmax_scale,
    ),
    Op(
        "quantize_int8",
        [*_quantizing(200), _SHIFTED, Call(constant(), 0.1, zero_point=-3)],
        [*_BAD_SCALES, Call(_X, 1.0, 128), Call(_X, 1.0, 0.5), Call(_X, 1.0, constant())],
        _quantize_int8,
    ),
    Op(
        "quantize_int4",
        [*_quantizing(9), _SHIFTED],
        [*_BAD_SCALES, Call(constant(3), 1.0), Call(constant(), 1.0), Call(_X, 1.0, 8)],
        _quantize_int4,
    ),
    Op(
        "quantize_fp8",
        [
            *_quantizing(600),
            Call(_floats(0.02, 9)),
            Call(_floats(9e4, 9), format="e5m2"),
            Call(constant()),
        ],
        [*_BAD_SCALES, Call(_X, 1.0, "int8")],
        _quantize_fp8,
    ),
    Op(
        "dequantize_int8",
        [
            Call(_SIGNED, 0.5, -3),
            Call(_SIGNED, positive(2, 3), below(5, 2, 1)),
            Call(_bytes(low=-9, high=9), positive()),
            Call(_bytes(0, 2, low=-9, high=9), 1.0),
        ],
        [Call(_bytes(2), 1.0), Call(_SIGNED, -1.0), Call(_SIGNED, positive(6))],
        _dequantize_int8,
    ),
    Op(
        "dequantize_int4",
        [Call(_bytes(2, 3), 0.5), Call(_bytes(2, 3), positive(2, 2), 1), Call(_bytes(0, 2), 1.0)],
        [Call(_SIGNED, 1.0), Call(_bytes(), 1.0), Call(_bytes(2, 3), positive(2, 4))],
        _dequantize_int4,
    ),
    Op(
        "dequantize_fp8",
        [
            Call(_bytes(2, 6, high=127)),
            Call(_bytes(2, 4, low=128, high=200), positive(2, 2), "e5m2"),
            Call(_bytes(high=127), 2.0),
            Call(_bytes(0)),
        ],
        [Call(_SIGNED), Call(_bytes(2), 1.0, "e3m4"), Call(_bytes(2), positive(3))],
        _dequantize_fp8,
    ),
    Op(
        "fake_quantize",
        [
            *_quantizing(200),
            *(Call(_X, format=format) for format in _LARGEST),
            Call(_X, constant(2, 2), "int4", -2),
            Call(_floats(900, 7), 1.0, "e4m3"),
            Call(constant()),
        ],
        [*_BAD_SCALES, Call(_X, 1.0, "e4m3", 1), Call(real(2), format="int2")],
        _fake_quantize,
    ),
]

OPS = [replace(op, path=f"quantization.{op.path}") for op in _FUNCTIONS]
