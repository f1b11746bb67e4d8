"""Checks on the arguments of ops that slide a window over (batch, channels, ...)."""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.storage import Shape
from zgrad.backends.windows import Axis, Window
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import integers

PerAxis = int | Sequence[int]  # one number serves every axis

_LARGEST = 2**31 - 1


def per_axis(op: str, name: str, value: Any, axes: int, least: int = 1) -> Shape:
    numbers = integers(op, (value,))
    if len(numbers) not in (1, axes) or not least <= min(numbers) <= max(numbers) <= _LARGEST:
        raise RuntimeError(
            f"{op}: {name} must be one integer from {least} to {_LARGEST}, or one for each of"
            f" {axes} axes; got {value!r}"
        )
    return numbers * (axes // len(numbers))


def image_sizes(op: str, input: Tensor, axes: int) -> Shape:
    """The lengths of the axes, which follow the channels and an optional batch."""
    shape = array_of(op, input).shape
    if len(shape) - axes not in (1, 2):
        raise RuntimeError(
            f"{op}: expected channels and {axes} more dimensions, with or without a batch before"
            f" them; got shape {list(shape)}"
        )
    return shape[-axes:]


def as_batch(function: Callable[[Tensor], Tensor], input: Tensor, ndim: int) -> Tensor:
    """Apply a function of batches, which have `ndim` dimensions, to a batch or a single item."""
    return function(input) if input.ndim == ndim else function(input.unsqueeze(0)).squeeze(0)


def sliding_window(
    op: str,
    sizes: Shape,
    taps: Shape,
    stride: PerAxis,
    dilation: PerAxis,
    padding: Sequence[tuple[int, int]],
    ceil_mode: bool = False,
) -> Window:
    """With `ceil_mode`, a last window that starts inside the input may overhang the padding."""
    strides = per_axis(op, "stride", stride, len(sizes))
    dilations = per_axis(op, "dilation", dilation, len(sizes))
    window = []
    for size, count, step, gap, (before, after) in zip(
        sizes, taps, strides, dilations, padding, strict=True
    ):
        room = size + before + after - (count - 1) * gap - 1
        output = (room + (step - 1) * ceil_mode) // step + 1
        output -= ceil_mode and (output - 1) * step >= size + before
        if output < 1:
            raise RuntimeError(
                f"{op}: a window of {list(taps)} with dilation {list(dilations)} does not fit in"
                f" an input of {list(sizes)} with padding {list(padding)}"
            )
        window.append(Axis(size, output, count, step, gap, before))
    return tuple(window)


def both_sides(op: str, padding: PerAxis, axes: int) -> list[tuple[int, int]]:
    return [(amount, amount) for amount in per_axis(op, "padding", padding, axes, 0)]


def along_channels(values: Tensor, ndim: int) -> Tensor:
    """(channels), shaped to broadcast against (batch, channels, ...)."""
    return values.reshape(len(values), *[1] * (ndim - 2))


def channel_sums(images: Tensor) -> Tensor:
    return images.sum((0, *range(2, images.ndim)))
