"""ggml's ways to write into a tensor. Each function returns a new one."""

import math
from collections.abc import Sequence

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_floats, check_same_dtype, checked_positions
from zgrad.ops.shapes import check_broadcasts_to, describe_dim, new_shape, whole_number
from zgrad.ops.tensor.diagonals import diagonal_numbers
from zgrad.ops.tensor.indexing.scattering import written
from zgrad.ops.tensor.strides import end_of, places_of


def set_rows(input: Tensor, index: Tensor, rows: Tensor) -> Tensor:
    """Replace some rows of each matrix. This is ggml's SET_ROWS.

    Args:
        input: A tensor of shape (..., n, width). It is not changed.
        index: The numbers of the rows to replace, which broadcast to (..., k).
        rows: The new rows, of shape (..., k, width). They are cast to the dtype of `input`.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.primitives.set_rows(zgrad.zeros(3, 2), zgrad.tensor([1]), zgrad.ones(1, 2))
        tensor([[0., 0.],
                [1., 1.],
                [0., 0.]])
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
    """Write or add values at evenly spaced places of a tensor. This is ggml's SET and ACC.

    Places count the elements of `input` in row-major order. With a `stride` of `(s, t)`,
    `src[i, j]` goes to place `offset + i * s + j * t`.

    Args:
        input: A tensor of any shape. It is not changed.
        src: The values, in the dtype of `input`.
        stride: The step for each dimension of `src`, in elements.
        offset: The place of the first value.
        accumulate: Whether the values are added to those of `input`, instead of replacing them.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.primitives.strided_update(zgrad.zeros(6), zgrad.tensor([7.0, 8.0]), [3], 1)
        tensor([0., 7., 0., 0., 8., 0.])
    """
    op = "strided_update"
    check_same_dtype(op, input, src)
    *steps, first = new_shape(op, (*stride, offset))
    layout = src.shape, tuple(steps), first
    if len(steps) != src.ndim or end_of(*layout) > input.numel():
        raise RuntimeError(
            f"{op}: {describe(src)} with strides {steps} from {first} is not in {describe(input)}"
        )
    result = written(op, input.flatten(), [places_of(*layout)], src.flatten(), accumulate)
    return result.view(input.shape)


def mask_above_diagonal(input: Tensor, diagonal: int = 0, value: float = -math.inf) -> Tensor:
    """Fill each matrix above a diagonal, as a causal mask does. This is ggml's DIAG_MASK_INF.

    Args:
        input: Floats of shape (..., rows, columns).
        diagonal: The last diagonal to keep. 0 is the main one, and higher numbers lie above it.
        value: The number to fill with.

    Returns:
        A new tensor in the shape of `input`.

    Example:
        >>> zgrad.primitives.mask_above_diagonal(zgrad.ones(2, 3))
        tensor([[1., -inf, -inf],
                [1., 1., -inf]])
    """
    op = "mask_above_diagonal"
    check_floats(op, input)
    above = diagonal_numbers(op, input) > whole_number(op, "diagonal", diagonal)
    return input.masked_fill(above, value)
