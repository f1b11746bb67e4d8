"""Ways to enlarge an image without interpolating: undoing a max pool, and spending channels."""

from collections.abc import Callable, Sequence
from math import prod

from zgrad.autograd.memory_formats import CONTIGUOUS
from zgrad.autograd.ops.checks import array_of, check_floats, check_indices, whole_number
from zgrad.autograd.ops.geometry import PerAxis, image_sizes, per_axis
from zgrad.autograd.ops.precision import autocast_float32
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends import dtypes


def _max_unpool(axes: int) -> Callable[..., Tensor]:
    op = f"max_unpool{axes}d"

    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Put a max pool's values back at their `indices`, among zeros.

        Several sizes pool to the input's; `output_size` chooses another than the least.
        """
        sizes, places = image_sizes(op, input, axes), array_of(op, indices)
        check_floats(op, input)
        if indices.dtype is not dtypes.int64 or places.shape != input.shape:
            raise RuntimeError(
                f"{op}: {describe(input)} needs int64 indices of its shape, got {describe(indices)}"
            )
        taps = per_axis(op, "kernel_size", kernel_size, axes)
        steps = taps if stride is None else per_axis(op, "stride", stride, axes)
        least = tuple(
            (size - 1) * step + count - 2 * before
            for size, step, count, before in zip(
                sizes, steps, taps, per_axis(op, "padding", padding, axes, 0), strict=True
            )
        )
        chosen = least if output_size is None else tuple(output_size)
        chosen = chosen[2:] if len(chosen) == axes + 2 else chosen
        if len(chosen) != axes or any(
            size < 1 or abs(size - usual) >= step
            for size, usual, step in zip(chosen, least, steps, strict=True)
        ):
            raise ValueError(
                f"{op}: the result's size must be positive, and less than a stride from"
                f" {list(least)}; got {list(chosen)}"
            )
        check_indices(op, places, 0, prod(chosen), f"a channel of {list(chosen)}")
        blank = input.new_zeros((*input.shape[:-axes], prod(chosen)))
        return blank.scatter(-1, indices.flatten(-axes), input.flatten(-axes)).unflatten(-1, chosen)

    max_unpool.__name__ = max_unpool.__qualname__ = op
    return autocast_float32(max_unpool)


max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))


def _check_blocks(op: str, input: Tensor, factor: int, powers: tuple[int, int, int]) -> None:
    """The last three sizes must be multiples of these powers of the factor."""
    shape = array_of(op, input).shape
    if whole_number(op, "the factor", factor) < 1:
        raise RuntimeError(f"{op}: the factor must be positive, got {factor}")
    divisors = [factor**power for power in powers]
    if len(shape) < 3 or any(size % n for size, n in zip(shape[-3:], divisors, strict=True)):
        raise RuntimeError(
            f"{op}: the last sizes must be multiples of {divisors}, got shape {list(shape)}"
        )


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """(..., channels * r * r, height, width) -> (..., channels, height * r, width * r)"""
    _check_blocks("pixel_shuffle", input, r := upscale_factor, (2, 0, 0))
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width).movedim(
        (-4, -3), (-3, -1)
    )
    dense = blocks.clone(memory_format=CONTIGUOUS)
    return dense.view(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    _check_blocks("pixel_unshuffle", input, r := downscale_factor, (0, 1, 1))
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r).movedim(
        (-3, -1), (-4, -3)
    )
    dense = blocks.clone(memory_format=CONTIGUOUS)
    return dense.view(*batch, channels * r**2, height // r, width // r)
