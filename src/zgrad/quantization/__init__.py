"""Storing floats in 8 or 4 bits, and training through that rounding.

A format is "int8", "int4", "e4m3" or "e5m2". The shape of a `scale` says how finely it applies: a
number serves the whole tensor, and a tensor with as many dimensions as the values has one element
for each equal block of them. So (rows, 1) scales each row of (rows, 64), and (rows, 2) each half.
"""

from zgrad.quantization.codes import (
    dequantize_fp8,
    dequantize_int4,
    dequantize_int8,
    fake_quantize,
    quantize_fp8,
    quantize_int4,
    quantize_int8,
)
from zgrad.quantization.scales import absmax_scale

__all__ = [
    "absmax_scale", "dequantize_fp8", "dequantize_int4", "dequantize_int8", "fake_quantize",
    "quantize_fp8", "quantize_int4", "quantize_int8",
]  # fmt: skip
