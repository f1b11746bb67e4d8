"""A convolution's patches as the columns of a matrix, and their sum back into an image."""

from math import prod

from zgrad.backends import kernels
from zgrad.backends.storage import Shape
from zgrad.backends.windows import Window, lengths, reaches
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of
from zgrad.ops.nn.spatial.windows import (
    PerAxis,
    as_batch,
    both_sides,
    image_sizes,
    per_axis,
    sliding_window,
)
from zgrad.ops.promotion import reject_bool
from zgrad.ops.tensor.creation import zeros


def _cut(images: Tensor, window: Window) -> Tensor:
    """(batch, channels, axes...) -> (batch, channels, taps..., positions...)"""
    shape = (*images.shape[:2], *lengths(window, "taps"), *lengths(window, "output"))
    patches = zeros(shape, dtype=images.dtype)._array
    for tap, outputs, inputs in reaches(window):
        kernels.copy(patches[tap + outputs[1:]], images._array[inputs])
    return record("unfold", patches, _overlay, images, window)


def _overlay(patches: Tensor, window: Window) -> Tensor:
    images = zeros((*patches.shape[:2], *lengths(window, "input")), dtype=patches.dtype)._array
    for tap, outputs, inputs in reaches(window):
        kernels.add_(images[inputs], patches._array[tap + outputs[1:]])
    return record("fold", images, _cut, patches, window)


def _window(
    op: str, sizes: Shape, size: PerAxis, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> Window:
    taps = per_axis(op, "kernel_size", size, 2)
    return sliding_window(op, sizes, taps, stride, dilation, both_sides(op, padding, 2))


def unfold(
    input: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """im2col: ([batch], channels, height, width) -> ([batch], channels * taps, positions)."""
    sizes = image_sizes("unfold", input, 2)
    window = _window("unfold", sizes, kernel_size, dilation, padding, stride)
    return as_batch(lambda x: _cut(x, window).flatten(4).flatten(1, 3), input, 4)


def fold(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """The transpose of `unfold`, which sums the patches where they overlap."""
    shape, sizes = array_of("fold", input).shape, per_axis("fold", "output_size", output_size, 2)
    reject_bool("fold", input)
    window = _window("fold", sizes, kernel_size, dilation, padding, stride)
    taps, positions = lengths(window, "taps"), lengths(window, "output")
    if len(shape) not in (2, 3) or shape[-2] % prod(taps) or shape[-1] != prod(positions):
        raise RuntimeError(
            f"fold: expected ([batch], channels * {prod(taps)}, {prod(positions)}), got shape"
            f" {list(shape)}"
        )
    item = shape[-2] // prod(taps), *taps, *positions
    return as_batch(lambda x: _overlay(x.reshape(len(x), *item), window), input, 3)
