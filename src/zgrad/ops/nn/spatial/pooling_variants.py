"""The rarer kinds of pooling, which are made of other ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.context import context
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32, in_float32
from zgrad.ops.checks import array_of, check_floats
from zgrad.ops.nn.spatial import pooling
from zgrad.ops.nn.spatial.windows import PerAxis, image_sizes, per_axis
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.padding import pad
from zgrad.ops.tensor.random import rand
from zgrad.ops.tensor.sequences import arange

Ratios = float | Sequence[float] | None


def _lp_pool(axes: int) -> Callable[..., Tensor]:
    op = f"lp_pool{axes}d"
    mean, largest = (getattr(pooling, f"{kind}_pool{axes}d") for kind in ("avg", "max"))

    def function(
        input: Tensor,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        check_floats(op, input)
        image_sizes(op, input, axes)
        count, x = math.prod(per_axis(op, "kernel_size", kernel_size, axes)), widened(input)
        if not norm_type:
            raise ValueError(f"{op}: norm_type must not be 0")
        if math.isinf(norm_type):
            sign = math.copysign(1, norm_type)
            norms: Tensor = largest(x.abs() * sign, kernel_size, stride, ceil_mode=ceil_mode) * sign
        else:
            sums = mean(x**norm_type, kernel_size, stride, 0, ceil_mode) * count
            # The root's slope is infinite at 0.
            norms = sums.masked_fill(sums == 0, 0) ** (1 / norm_type)
        return norms.to(input.dtype)

    function.__name__ = op
    function.__doc__ = f"`sum(x ** norm_type) ** (1 / norm_type)` of each window on {axes} axes."
    return autocast_float32(function) if axes == 3 else function


def _fractional_max_pool(axes: int) -> Callable[..., Any]:
    op = f"fractional_max_pool{axes}d"

    def function(
        input: Tensor,
        kernel_size: PerAxis,
        output_size: PerAxis | None = None,
        output_ratio: Ratios = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        check_floats(op, input)
        sizes, kernel = image_sizes(op, input, axes), per_axis(op, "kernel_size", kernel_size, axes)
        if output_size is None and output_ratio is not None:
            ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * axes
            output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
        if output_size is None:
            raise ValueError(f"{op}: expected output_size or output_ratio")
        counts, planes = per_axis(op, "output_size", output_size, axes), input.shape[:-axes]
        draws = (
            rand(*planes, axes) if _random_samples is None else widened(_random_samples.detach())
        )
        draws = draws.reshape(-1, axes)[: math.prod(planes)]
        draws = draws.flip(1) if axes == 2 else draws  # PyTorch's order
        places = arange(1).view(1, 1, 1)  # (planes, windows, elements of a window)
        for size, width, count, draw in zip(sizes, kernel, counts, draws.unbind(1), strict=True):
            if count + width - 1 > size:
                raise RuntimeError(f"{op}: {describe(input)} has no room for {counts} windows")
            gap, draw = (size - width) / max(count - 1, 1), draw.unsqueeze(1)
            starts = ((arange(count) + draw) * gap).long() - (draw * gap).long()
            starts[:, -1] = size - width
            along = starts[:, None, :, None, None] + arange(width)
            places = (places[:, :, None, :, None] * size + along).flatten(3).flatten(1, 2)
        pixels = input.flatten(-axes).flatten(0, -2)
        values, best = pixels.gather(1, places.flatten(1)).view(places.shape).max(2, keepdim=True)
        results = [x.view(*planes, *counts) for x in (values, places.gather(2, best))]
        return tuple(results) if return_indices else results[0]

    function.__name__ = op
    function.__doc__ = f"""The maxima of unevenly spaced windows on {axes} axes.

    The result has `output_size`, or `output_ratio` times the input's size. The spacing is random.
    """
    return autocast_float32(function)


lp_pool1d, lp_pool2d, lp_pool3d = map(_lp_pool, (1, 2, 3))
fractional_max_pool2d, fractional_max_pool3d = map(_fractional_max_pool, (2, 3))


def local_response_norm(
    input: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Tensor:
    """`input / (k + alpha * m) ** beta`, where m is the mean square of `size` nearby channels."""
    op = "local_response_norm"
    check_floats(op, input)
    if input.ndim < 3 or size < 1:
        raise ValueError(
            f"{op}: expected (batch, channels, ...) and size >= 1, got {describe(input)} and {size}"
        )
    if not input.numel():
        return input
    if context.autocast and input.ndim > 3:  # as in PyTorch, which pools these in three dimensions
        input = in_float32(input)
    x = widened(input)
    squares = pad(x.square(), (0, 0) * (x.ndim - 2) + (size // 2, (size - 1) // 2))
    total = sum(squares.narrow(1, start, x.size(1)) for start in range(size))
    return (x / (total * (alpha / size) + k) ** beta).to(input.dtype)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Cut the channels of (batch, channels, ...) into `groups`, and interleave those."""
    if array_of("channel_shuffle", input).ndim < 3 or groups < 1 or input.size(1) % groups:
        raise RuntimeError(f"channel_shuffle: cannot cut {describe(input)} into {groups} groups")
    grouped = input.unflatten(1, (groups, input.size(1) // groups))
    return grouped.transpose(1, 2).clone().flatten(1, 2)
