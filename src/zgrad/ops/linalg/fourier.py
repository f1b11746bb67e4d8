"""Fourier transforms over any dimensions, built from three along one."""

import math
from collections.abc import Sequence
from typing import Literal

from zgrad.backends import kernels
from zgrad.backends.dtypes import HALVES
from zgrad.backends.storage import Shape
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_choice
from zgrad.ops.promotion import as_floating, excess
from zgrad.ops.shapes import Dims, integers, wrap_dims
from zgrad.ops.tensor.joining import cat

# Which side of a transform is real. The other then holds only half of its last dimension.
RealSide = Literal["input", "output"] | None


def _resized(x: Tensor, dim: int, length: int) -> Tensor:
    """Cut short, or padded with zeros."""
    if length <= x.size(dim):
        return x.narrow(dim, 0, length)
    padding = x.new_zeros((*x.shape[:dim], length - x.size(dim), *x.shape[dim + 1 :]))
    return cat([x, padding], dim)


def _fft(x: Tensor, dim: int, inverse: bool) -> Tensor:
    # Its matrix is symmetric, so it is its own rule.
    return record("fft", kernels.fft(x._array, dim, inverse), _fft, x, dim, inverse)


def _rfft(x: Tensor, dim: int) -> Tensor:
    return record("rfft", kernels.rfft(x._array, dim), _rfft_backward, x, dim, x.size(dim))


def _rfft_backward(grad: Tensor, dim: int, length: int) -> Tensor:
    return _fft(_resized(grad, dim, length), dim, False)


def _irfft(x: Tensor, dim: int, length: int) -> Tensor:
    return record("irfft", kernels.irfft(x._array, dim, length), _irfft_backward, x, dim)


def _irfft_backward(grad: Tensor, dim: int) -> Tensor:
    length = grad.size(dim)
    uses = grad.new_ones(length // 2 + 1)
    uses[1 : (length + 1) // 2] = 2  # these terms also stand for their mirror images
    return _rfft(grad, dim).conj() * uses.view(-1, *[1] * (grad.ndim - dim - 1))


def _plan(
    op: str, input: Tensor, sizes: Sequence[int] | None, dim: Dims, real: RealSide
) -> tuple[Shape, Shape]:
    """The dimensions to transform, and the signal's length along each."""
    asked = None if sizes is None else integers(op, (sizes,))
    dims = wrap_dims(op, tuple(range(-len(asked), 0)) if dim is None and asked else dim, input.ndim)
    if not dims or (asked is not None and len(asked) != len(dims)):
        raise RuntimeError(
            f"{op}: cannot transform dims {dim} of {describe(input)} to sizes {sizes}"
        )
    whole = [input.size(dim) for dim in dims]
    if real == "output":
        whole[-1] = 2 * (whole[-1] - 1)
    lengths = tuple(
        old if new == -1 else new for old, new in zip(whole, asked or whole, strict=True)
    )
    if min(lengths) < 1:
        raise RuntimeError(f"{op}: {describe(input)} gives signals of lengths {list(lengths)}")
    return dims, lengths


@autocast_float32
def transform(
    op: str,
    input: Tensor,
    sizes: Sequence[int] | None,
    dim: Dims,
    norm: str | None,
    inverse: bool,
    real: RealSide,
) -> Tensor:
    check_choice(op, "norm", norm, (None, "backward", "forward", "ortho"))
    array_of(op, input)
    if input.dtype in HALVES or (real == "input" and input.is_complex()):
        kinds = "float32 or float64" if real == "input" else "at least single precision"
        raise RuntimeError(f"{op}: expected {kinds}, got {describe(input)}")
    dims, lengths = _plan(op, input, sizes, dim, real)
    x = as_floating(op, input)
    stored = (*lengths[:-1], lengths[-1] // 2 + 1) if real == "output" else lengths
    for axis, length in zip(dims, stored, strict=True):
        x = _resized(x, axis, length)
    if is_divided := norm == "ortho" or inverse != (norm == "forward"):
        x = x / (scale := excess(x, dims, 0.75))  # since the sums may fit only once divided

    # The real kernels go one way only. Conjugating the complex side turns them round.
    if real == "input":
        x = _rfft(x, dims[-1]).conj() if inverse else _rfft(x, dims[-1])
    x = x.to(x.dtype.to_complex())
    for axis in dims[:-1] if real else dims:
        x = _fft(x, axis, inverse)
    if real == "output":
        x = _irfft(x if inverse else x.conj(), dims[-1], lengths[-1])

    if is_divided:
        x = x / (math.sqrt(math.prod(lengths)) if norm == "ortho" else math.prod(lengths)) * scale
    return x
