"""Choosing scales, and spreading them over their blocks."""

import math
import numbers

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import check_choice, check_each, check_floats
from zgrad.ops.promotion import widened
from zgrad.ops.shapes import existing_dim, whole_number
from zgrad.ops.tensor.creation import tensor

# The range of each format.
LIMITS = {"int8": (-128, 127), "int4": (-8, 7), "e4m3": (-448, 448), "e5m2": (-57344, 57344)}


def absmax_scale(
    input: Tensor, format: str = "int8", *, dim: int | None = None, block_size: int | None = None
) -> Tensor:
    """Find the scale at which the largest magnitude just fits a format.

    By default there is one scale for the whole tensor. Where all values are zero, the scale is 1.

    Args:
        input: Floats of any shape.
        format: "int8", "int4", "e4m3" or "e5m2".
        dim: If given, each index of this dimension gets its own scale.
        block_size: If given, each run of this many elements of the last dimension gets its own
            scale. It must divide that size, and cannot be combined with `dim`.

    Returns:
        The scales, in float32 or wider and with no gradient. For an input of shape (rows, columns),
        their shape is (), or (rows, 1) with `dim=0`, or (rows, columns / block_size).

    Example:
        >>> from zgrad.quantization import absmax_scale
        >>> weight = zgrad.tensor([[7.0, -14.0], [3.5, 1.0]])
        >>> absmax_scale(weight, "int4")
        tensor(2.)
        >>> absmax_scale(weight, "int4", dim=0)
        tensor([[2.0000],
                [0.5000]])
    """
    op = "absmax_scale"
    check_floats(op, input)
    check_choice(op, "format", format, list(LIMITS))
    blocks = input.detach()
    if block_size is None:
        kept = None if dim is None else existing_dim(op, dim, input._array)
        shape = [size if d == kept else 1 for d, size in enumerate(input.shape) if dim is not None]
        blocks = blocks if kept is None else blocks.movedim(kept, 0)
    else:
        size = whole_number(op, "block_size", block_size)
        if dim is not None or size < 1 or not input.ndim or input.size(-1) % size:
            raise ValueError(
                f"{op}: block_size excludes dim, and must divide the last size of"
                f" {describe(input)}; got dim={dim} and block_size={size}"
            )
        shape = [*input.shape[:-1], input.size(-1) // size]
    magnitudes = widened(blocks).abs()
    if not input.numel():
        return magnitudes.new_ones(shape)
    peaks = magnitudes.reshape(math.prod(shape), -1).amax(1).view(shape)
    scale = (peaks / LIMITS[format][1]).clamp(min=dtypes.finfo(peaks.dtype).tiny)
    return scale.masked_fill(peaks == 0, 1)


def spread(op: str, name: str, blocks: Tensor, like: Tensor) -> Tensor:
    """A value for each block of `like`, repeated as far as it must be to broadcast."""
    if not blocks.ndim:
        return blocks
    pairs = list(zip(blocks.shape, like.shape, strict=False))
    if blocks.ndim != like.ndim or any(size % count if count else size for count, size in pairs):
        raise RuntimeError(
            f"{op}: {name} must be 0-d, or have sizes that divide {list(like.shape)};"
            f" got {describe(blocks)}"
        )
    for dim, (count, size) in enumerate(pairs):
        if count not in (1, size):
            blocks = blocks.repeat_interleave(size // count, dim)
    return blocks


def checked_scale(op: str, scale: Tensor | float, like: Tensor) -> Tensor:
    """`scale`, spread. A number takes the precision in which `like` is scaled."""
    if not isinstance(scale, Tensor):
        if not isinstance(scale, numbers.Real):
            raise TypeError(f"{op}: scale must be a number or a tensor, got {type(scale).__name__}")
        dtype: DType = dtypes.get_default_dtype()
        if like.is_floating_point():
            dtype = dtypes.promote_types(like.dtype, dtypes.float32)
        scale = tensor(float(scale), dtype=dtype)
    check_floats(op, scale)
    text = f"{op}: every scale must be positive and finite"
    check_each(scale, lambda x: (x > 0) & (x < math.inf), text, ValueError)
    return spread(op, "scale", scale, like)
