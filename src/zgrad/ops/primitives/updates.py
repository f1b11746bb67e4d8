"""ggml's ways to write into a tensor. Each function returns a new one."""

import math
from collections.abc import Sequence

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_floats, check_same_dtype, checked_positions
from zgrad.ops.shapes import check_broadcasts_to, describe_dim, new_shape, whole_number
from zgrad.ops.tensor.creation import tensor
from zgrad.ops.tensor.indexing.scattering import written
from zgrad.ops.tensor.sequences import arange


def set_rows(input: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """(..., n, width) `input`, with (..., k, width) `rows` written at the rows (..., k) `index`.

    `index` broadcasts over the batch, and `rows` is cast to `input`'s dtype. ggml's SET_ROWS.
    """
    op = "set_rows"
    shapes = [array_of(op, x).shape for x in (input, rows)]
    if min(map(len, shapes)) < 2 or len({shape[:-2] + shape[-1:] for shape in shapes}) > 1:
        raise RuntimeError(f"{op}: {describe(rows)} are not rows for {describe(input)}")
    positions = checked_positions(op, index, input.size(-2), describe_dim(-2, input.shape))
    check_broadcasts_to(op, positions._array.shape, shapes[1][:-1])
    return input.scatter(-2, positions.unsqueeze(-1).expand(rows.shape), rows.to(input.dtype))


def strided_update(
    input: Tensor, src: Tensor, stride: Sequence[int], offset: int = 0, *, accumulate: bool = False
) -> Tensor:
    """`input`, with `src[i, j]` written to, or added to, element `offset + i * s + j * t`.

    `stride` is (s, t) here, and elements count in row-major order. ggml's SET and ACC.
    """
    op = "strided_update"
    check_same_dtype(op, input, src)
    *steps, first = new_shape(op, (*stride, offset))
    dims = list(zip(src.shape, steps, strict=False))
    last = first + sum((size - 1) * step for size, step in dims)
    if len(steps) != src.ndim or (src.numel() and last >= input.numel()):
        raise RuntimeError(
            f"{op}: {describe(src)} with strides {steps} from {first} is not in {describe(input)}"
        )
    positions = tensor([first])
    for size, step in dims:
        positions = (positions.unsqueeze(1) + arange(size) * step).flatten()
    return written(op, input.flatten(), [positions], src.flatten(), accumulate).view(input.shape)


def mask_above_diagonal(input: Tensor, diagonal: int = 0, value: float = -math.inf) -> Tensor:
    """Each matrix with `value` where `tril` has zeros: a causal mask. ggml's DIAG_MASK_INF."""
    op = "mask_above_diagonal"
    check_floats(op, input)
    if input.ndim < 2:
        raise RuntimeError(f"{op}: expected at least 2 dimensions, got {describe(input)}")
    last_kept = arange(input.size(-2)).unsqueeze(1) + whole_number(op, "diagonal", diagonal)
    return input.masked_fill(arange(input.size(-1)) > last_kept, value)
