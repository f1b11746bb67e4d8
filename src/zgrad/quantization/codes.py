"""From floats to codes and back. Dequantised values take the dtype of the scale."""

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.kernels import quantized
from zgrad.backends.storage import Array
from zgrad.core.interop import check_values
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import whole_number
from zgrad.ops.tensor.creation import from_host, from_values, tensor
from zgrad.quantization.scales import LIMITS, absmax_scale, checked_scale, spread

Scale = Tensor | float
ZeroPoint = Tensor | int


def _zero_point(op: str, zero_point: ZeroPoint, format: str, like: Tensor) -> Tensor:
    if not isinstance(zero_point, Tensor):
        zero_point = tensor(whole_number(op, "zero_point", zero_point))
    low, high = (0, 0) if format in quantized.FP8_FORMATS else LIMITS[format]
    if zero_point._array.dtype.kind not in "iu":
        raise TypeError(f"{op}: zero_point must hold integers, got {describe(zero_point)}")

    def check(values: Array) -> None:
        if values.size and not low <= int(values.min()) <= int(values.max()) <= high:
            raise ValueError(f"{op}: a zero_point of {format} must be from {low} to {high}")

    check_values(check, zero_point)
    return spread(op, "zero_point", zero_point.long(), like)


def _steps(op: str, input: Tensor, scale: Scale) -> Tensor:
    """How many scales each element is from zero."""
    check_floats(op, input)
    factor = checked_scale(op, scale, input).detach()
    return widened(input.detach()) / factor


def _integers(op: str, format: str, input: Tensor, scale: Scale, zero_point: ZeroPoint) -> Tensor:
    check_floats(op, input)
    zero, steps = _zero_point(op, zero_point, format, input), _steps(op, input, scale)
    levels = steps.masked_fill(steps.isnan(), 0).round() + zero
    return levels.clamp(*LIMITS[format]).to(dtypes.int8)


def _check_codes(op: str, codes: Tensor, dtype: DType) -> None:
    array_of(op, codes)
    if codes.dtype is not dtype:
        raise RuntimeError(f"{op}: expected codes of {dtype._name}, got {describe(codes)}")


def _scaled(levels: Tensor, scale: Tensor) -> Tensor:
    wide = widened(scale)
    return (levels.to(wide.dtype) * wide).to(scale.dtype)


def _dequantized(
    op: str, format: str, codes: Tensor, scale: Scale, zero_point: ZeroPoint
) -> Tensor:
    factor, zero = checked_scale(op, scale, codes), _zero_point(op, zero_point, format, codes)
    return _scaled(codes.short() - zero, factor)


def quantize_int8(input: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """`round(input / scale) + zero_point`, limited to int8. Ties go to even; NaN counts as 0."""
    return _integers("quantize_int8", "int8", input, scale, zero_point)


def dequantize_int8(codes: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """`(codes - zero_point) * scale`"""
    op = "dequantize_int8"
    _check_codes(op, codes, dtypes.int8)
    return _dequantized(op, "int8", codes, scale, zero_point)


def quantize_int4(input: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """As `quantize_int8`, but from -8 to 7 and two to a byte: (..., 2 n) -> uint8 (..., n).

    The first of a pair is the low half of its byte. Both are in two's complement.
    """
    op = "quantize_int4"
    if (array_of(op, input).shape or (1,))[-1] % 2:
        raise RuntimeError(f"{op}: the last size must be even, got {describe(input)}")
    halves = (_integers(op, "int4", input, scale, zero_point) & 15).to(dtypes.uint8)
    return halves[..., 0::2] + halves[..., 1::2] * 16


def dequantize_int4(codes: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """Unpack uint8 (..., n) to (..., 2 n), and take `(those - zero_point) * scale`."""
    op = "dequantize_int4"
    _check_codes(op, codes, dtypes.uint8)
    if not codes.ndim:
        raise RuntimeError(f"{op}: expected at least 1 dimension, got {describe(codes)}")
    return _dequantized(op, "int4", from_host(_unpacked, dtypes.int16, codes), scale, zero_point)


def _unpacked(codes: Array) -> Array:
    halves = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], 2 * codes.shape[-1])
    return np.asarray((halves.astype(np.int16) ^ 8) - 8)


def _encoded(steps: Tensor, format: str, saturate: bool) -> Tensor:
    return wrap(kernels.encode_fp8(steps._array, format, saturate))


def _decoded(codes: Tensor, format: str) -> Tensor:
    table = from_values(quantized.code_values(format), dtypes.float32)
    return table.index_select(0, codes.long().flatten()).view(codes.shape)


def quantize_fp8(
    input: Tensor, scale: Scale = 1.0, format: str = "e4m3", *, saturate: bool = True
) -> Tensor:
    """The bits of `input / scale` as an 8-bit float, in uint8. Ties go to even, and NaN stays.

    What is too large becomes the largest number or, without `saturate`, NaN in "e4m3" and infinity
    in "e5m2".
    """
    check_choice("quantize_fp8", "format", format, list(quantized.FP8_FORMATS))
    return _encoded(_steps("quantize_fp8", input, scale), format, bool(saturate))


def dequantize_fp8(codes: Tensor, scale: Scale = 1.0, format: str = "e4m3") -> Tensor:
    """The numbers that uint8 `codes` stand for, times `scale`."""
    check_choice("dequantize_fp8", "format", format, list(quantized.FP8_FORMATS))
    _check_codes("dequantize_fp8", codes, dtypes.uint8)
    factor = checked_scale("dequantize_fp8", scale, codes)
    return _scaled(_decoded(codes, format), factor)


def fake_quantize(
    input: Tensor, scale: Scale | None = None, format: str = "int8", zero_point: ZeroPoint = 0
) -> Tensor:
    """Quantise and dequantise, keeping the dtype and any NaN. `scale` defaults to `absmax_scale`.

    The gradient is straight-through: rounding counts as the identity. So the input gets the
    gradient where its rounded value is in range, and 0 where that is cut off. A scale that
    requires grad gets `(result - input) / scale` times the gradient, or `result / scale` there.
    """
    op = "fake_quantize"
    check_floats(op, input)
    check_choice(op, "format", format, list(LIMITS))
    factor = checked_scale(op, absmax_scale(input, format) if scale is None else scale, input)
    zero = _zero_point(op, zero_point, format, input)
    steps = widened(input.detach()) / factor.detach()
    if format in quantized.FP8_FORMATS:
        rounded = _decoded(_encoded(steps, format, False), format)
        levels = _decoded(_encoded(steps, format, True), format).to(steps.dtype)
    else:
        rounded = steps.round()
        levels = (rounded + zero).clamp(*LIMITS[format]) - zero
    kept = levels == rounded
    slopes = levels - steps.where(kept, 0) if factor.requires_grad else None
    result = (levels * factor.detach()).to(input.dtype)
    return record_joint(op, result._array, _straight_through, (input, factor), kept, slopes)


def _straight_through(grad: Tensor, wanted: Wanted, kept: Tensor, slopes: Tensor) -> Grads:
    return grad.where(kept, 0) if wanted[0] else None, grad * slopes if wanted[1] else None
