"""From floats to codes and back. Dequantised values take the dtype of the scale."""

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.kernels import quantized
from zgrad.backends.storage import Array
from zgrad.core.tape import Grads, Wanted, record_joint
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.checks import array_of, check_choice, check_each, check_floats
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
    text = f"{op}: a zero_point of {format} must be from {low} to {high}"
    check_each(zero_point, lambda x: (x >= low) & (x <= high), text, ValueError)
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
    """Turn floats into int8 codes, as `round(input / scale) + zero_point`.

    Ties round to even, NaN counts as 0, and codes are limited to the range from -128 to 127.

    Args:
        input: Floats of any shape.
        scale: The positive size of one step. A number serves the whole tensor. A tensor with as
            many dimensions as the values has one element for each equal block of them.
        zero_point: The code that stands for zero, as an integer or a tensor of them in blocks.

    Returns:
        An int8 tensor in the shape of `input`.

    Example:
        >>> zgrad.quantization.quantize_int8(zgrad.tensor([-1.0, 0.6, 100.0]), scale=0.5)
        tensor([ -2,   1, 127], dtype=zgrad.int8)
    """
    return _integers("quantize_int8", "int8", input, scale, zero_point)


def dequantize_int8(codes: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """Turn int8 codes back into floats, as `(codes - zero_point) * scale`.

    Args:
        codes: An int8 tensor of any shape.
        scale: The positive size of one step. A number serves the whole tensor. A tensor with as
            many dimensions as the values has one element for each equal block of them.
        zero_point: The code that stands for zero, as an integer or a tensor of them in blocks.

    Returns:
        Floats in the shape of `codes`, and in the dtype of `scale` or else the default dtype.

    Example:
        >>> codes = zgrad.tensor([-2, 1, 127], dtype=zgrad.int8)
        >>> zgrad.quantization.dequantize_int8(codes, scale=0.5)
        tensor([-1.0000,  0.5000, 63.5000])
    """
    op = "dequantize_int8"
    _check_codes(op, codes, dtypes.int8)
    return _dequantized(op, "int8", codes, scale, zero_point)


def quantize_int4(input: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """Turn floats into codes from -8 to 7, and pack two of them into each byte.

    The codes are rounded as by `quantize_int8`, and are in two's complement. The first of a pair is
    the low half of its byte.

    Args:
        input: Floats of shape (..., 2 * n).
        scale: The positive size of one step. A number serves the whole tensor. A tensor with as
            many dimensions as the values has one element for each equal block of them.
        zero_point: The code that stands for zero, as an integer or a tensor of them in blocks.

    Returns:
        A uint8 tensor of shape (..., n).

    Example:
        >>> codes = zgrad.quantization.quantize_int4(zgrad.tensor([1.0, 2.0, -1.0, 50.0]), 1.0)
        >>> [hex(byte) for byte in codes.tolist()]
        ['0x21', '0x7f']
    """
    op = "quantize_int4"
    if (array_of(op, input).shape or (1,))[-1] % 2:
        raise RuntimeError(f"{op}: the last size must be even, got {describe(input)}")
    halves = (_integers(op, "int4", input, scale, zero_point) & 15).to(dtypes.uint8)
    return halves[..., 0::2] + halves[..., 1::2] * 16


def dequantize_int4(codes: Tensor, scale: Scale, zero_point: ZeroPoint = 0) -> Tensor:
    """Unpack the codes of `quantize_int4`, and compute `(code - zero_point) * scale`.

    Args:
        codes: A uint8 tensor of shape (..., n).
        scale: The positive size of one step. A number serves the whole tensor. A tensor with as
            many dimensions as the values has one element for each equal block of them.
        zero_point: The code that stands for zero, as an integer or a tensor of them in blocks.

    Returns:
        Floats of shape (..., 2 * n), in the dtype of `scale` or else the default dtype.

    Example:
        >>> codes = zgrad.tensor([0x21, 0x7F], dtype=zgrad.uint8)
        >>> zgrad.quantization.dequantize_int4(codes, scale=1.0)
        tensor([ 1.,  2., -1.,  7.])
    """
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
    """Round `input / scale` to 8-bit floats, and return their bits.

    Ties round to even, and NaN stays NaN.

    Args:
        input: Floats of any shape.
        scale: The positive factor between a value and its 8-bit float. A number serves the whole
            tensor. A tensor with as many dimensions as the values has one element for each equal
            block of them.
        format: "e4m3", which reaches 448, or "e5m2", which reaches 57344 in coarser steps.
        saturate: Whether a value that is too large becomes the largest number. Otherwise it becomes
            NaN in "e4m3", and infinity in "e5m2".

    Returns:
        A uint8 tensor in the shape of `input`.

    Example:
        >>> from zgrad.quantization import dequantize_fp8, quantize_fp8
        >>> codes = quantize_fp8(zgrad.tensor([1.0, 3.3, 1000.0]))
        >>> codes
        tensor([ 56,  69, 126], dtype=zgrad.uint8)
        >>> dequantize_fp8(codes).tolist()
        [1.0, 3.25, 448.0]
    """
    check_choice("quantize_fp8", "format", format, list(quantized.FP8_FORMATS))
    return _encoded(_steps("quantize_fp8", input, scale), format, bool(saturate))


def dequantize_fp8(codes: Tensor, scale: Scale = 1.0, format: str = "e4m3") -> Tensor:
    """Read bytes as 8-bit floats, and multiply them by a scale.

    Args:
        codes: A uint8 tensor of any shape, as `quantize_fp8` returns it.
        scale: The positive factor between a value and its 8-bit float. A number serves the whole
            tensor. A tensor with as many dimensions as the values has one element for each equal
            block of them.
        format: "e4m3", which reaches 448, or "e5m2", which reaches 57344 in coarser steps.

    Returns:
        Floats in the shape of `codes`, and in the dtype of `scale` or else the default dtype.

    Example:
        >>> codes = zgrad.tensor([0x38, 0x7E], dtype=zgrad.uint8)
        >>> zgrad.quantization.dequantize_fp8(codes)
        tensor([  1., 448.])
    """
    check_choice("dequantize_fp8", "format", format, list(quantized.FP8_FORMATS))
    _check_codes("dequantize_fp8", codes, dtypes.uint8)
    factor = checked_scale("dequantize_fp8", scale, codes)
    return _scaled(_decoded(codes, format), factor)


def fake_quantize(
    input: Tensor, scale: Scale | None = None, format: str = "int8", zero_point: ZeroPoint = 0
) -> Tensor:
    """Quantise and dequantise at once, so that a model can train through the rounding.

    The gradient is straight-through, which means that rounding counts as the identity. The input
    gets the gradient where its rounded value is in range, and 0 where it is cut off. A scale that
    requires grad gets the gradient times `(result - input) / scale` in range, and times
    `result / scale` elsewhere.

    Args:
        input: Floats of any shape. NaN stays NaN.
        scale: The positive size of one step, as for `quantize_int8`. The default is
            `absmax_scale(input, format)`, which cuts nothing off.
        format: "int8", "int4", "e4m3" or "e5m2".
        zero_point: The code that stands for zero. It must be 0 for the two float formats.

    Returns:
        A tensor in the shape and dtype of `input`.

    Example:
        >>> x = zgrad.tensor([0.6, 100.0], requires_grad=True)
        >>> y = zgrad.quantization.fake_quantize(x, scale=0.5, format="int4")
        >>> y.sum().backward()
        >>> y.tolist(), x.grad.tolist()
        ([0.5, 3.5], [1.0, 0.0])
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
