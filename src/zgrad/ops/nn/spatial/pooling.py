"""Max and average pooling of ([batch], channels, ...) over 1, 2 and 3 axes, and unpooling."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, TypeVar

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, Shape
from zgrad.backends.windows import Tables, Window, adaptive_taps, sliding_taps
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import array_of, check_floats, check_indices
from zgrad.ops.nn.spatial.windows import PerAxis, both_sides, image_sizes, per_axis, sliding_window
from zgrad.ops.shapes import whole_number

Resampler = Callable[[Array, Tables], Array]
OutputSize = int | Sequence[int | None]  # None keeps an axis's length
Function = TypeVar("Function", bound=Callable[..., Any])

_LONGEST_SUM = 1024  # the pooling kernel adds in order; `mean` keeps longer sums accurate
_INTEGERS = (dtypes.uint8, dtypes.int8, dtypes.int16, dtypes.int32, dtypes.int64)


def resample(
    input: Tensor, op: str, tables: Tables, kernel: Resampler, transpose: Resampler
) -> Tensor:
    """Linear in `input`, and with the kernels swapped its own gradient rule."""
    return record(op, kernel(input._array, tables), resample, input, op, tables, transpose, kernel)


def average(op: str, input: Tensor, tables: Tables) -> Tensor:
    check_floats(op, input)
    return resample(input, op, tables, kernels.avg_pool, kernels.avg_pool_backward)


def _indices(input: Tensor, tables: Tables) -> Tensor:
    return wrap(kernels.max_pool_indices(input._array, tables)).long()


def _largest(op: str, input: Tensor, tables: Tables, return_indices: bool) -> Any:
    if input.dtype not in _INTEGERS:
        check_floats(op, input)
    if prod(taps.input for taps in tables) >= 2**31:
        raise RuntimeError(f"{op}: a channel of {describe(input)} has 2^31 elements or more")
    y = record(op, kernels.max_pool(input._array, tables), _largest_backward, input, input, tables)
    return (y, _indices(input, tables)) if return_indices else y


def _largest_backward(grad: Tensor, x: Tensor, tables: Tables) -> Tensor:
    if not grad_mode.enabled:
        return wrap(kernels.max_pool_backward(grad._array, x._array, tables))
    first = -len(tables)
    places = _indices(x, tables).flatten(first)
    shares = grad.flatten(first).masked_fill(places < 0, 0)
    blank = grad.new_zeros(x.shape).flatten(first)
    return blank.scatter_add(-1, places.clamp(min=0), shares).view(x.shape)


def _sizes(op: str, input: Tensor, axes: int) -> Shape:
    sizes = image_sizes(op, input, axes)
    if 0 in sizes:
        raise RuntimeError(f"{op}: cannot pool an empty axis, got shape {list(input.shape)}")
    return sizes


def _window(
    op: str,
    sizes: Shape,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> Window:
    taps = per_axis(op, "kernel_size", kernel_size, len(sizes))
    pairs = both_sides(op, padding, len(sizes))
    if any(before > count // 2 for count, (before, _) in zip(taps, pairs, strict=True)):
        raise RuntimeError(
            f"{op}: padding can be at most half of kernel_size {kernel_size}, got {padding}"
        )
    stride = taps if stride is None or stride in ((), []) else stride
    return sliding_window(op, sizes, taps, stride, dilation, pairs, bool(ceil_mode))


def _adaptive_tables(op: str, input: Tensor, axes: int, output_size: OutputSize) -> Tables:
    sizes = _sizes(op, input, axes)
    if isinstance(output_size, Sequence):
        if len(output_size) != axes:
            raise RuntimeError(f"{op}: output_size must have {axes} lengths, got {output_size}")
        output_size = [
            old if new is None else new for old, new in zip(sizes, output_size, strict=True)
        ]
    return tuple(map(adaptive_taps, sizes, per_axis(op, "output_size", output_size, axes, 0)))


def _named(op: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = op
    return autocast_float32(function) if op.endswith("3d") else function


def _max_pool(axes: int) -> Callable[..., Any]:
    op = f"max_pool{axes}d"

    def max_pool(
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Keep the largest value of each window.

        `max_pool1d`, `max_pool2d` and `max_pool3d` differ only in the number of axes in `sizes`.

        Args:
            input: A tensor of shape (batch, channels, *sizes). The batch may be left out.
            kernel_size: The size of a window, as one number or one for each axis.
            stride: The step between windows. The default is `kernel_size`.
            padding: The amount to add on each side, which counts as minus infinity.
            dilation: The step between a window's elements.
            ceil_mode: Whether to keep a last window that reaches past the end.
            return_indices: Whether to return also where each maximum lies in its flattened channel.

        Returns:
            A tensor with one element for each window of each channel. With `return_indices`, the
            result is a pair of that and the indices.

        Example:
            >>> F.max_pool2d(zgrad.arange(16.0).view(1, 4, 4), 2)
            tensor([[[ 5.,  7.],
                     [13., 15.]]])
        """
        sizes = _sizes(op, input, axes)
        window = _window(op, sizes, kernel_size, stride, padding, dilation, ceil_mode)
        return _largest(op, input, tuple(map(sliding_taps, window)), return_indices)

    return _named(op, max_pool)


def _avg_pool(axes: int) -> Callable[..., Tensor]:
    op = f"avg_pool{axes}d"

    def avg_pool(
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Each window's mean, or its sum over `divisor_override`."""
        window = _window(op, _sizes(op, input, axes), kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override is None:
            tables = tuple(sliding_taps(axis, None, count_include_pad) for axis in window)
            return average(op, input, tables)
        if not whole_number(op, "divisor_override", divisor_override):
            raise RuntimeError(f"{op}: divisor_override cannot be zero")
        divisors = divisor_override, *[1] * (axes - 1)
        return average(op, input, tuple(map(sliding_taps, window, divisors)))

    return _named(op, avg_pool)


def _adaptive_max_pool(axes: int) -> Callable[..., Any]:
    op = f"adaptive_max_pool{axes}d"

    def adaptive_max_pool(
        input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Any:
        """Max pooling, with windows that cover the input evenly and give `output_size`."""
        return _largest(op, input, _adaptive_tables(op, input, axes, output_size), return_indices)

    return _named(op, adaptive_max_pool)


def _adaptive_avg_pool(axes: int) -> Callable[..., Tensor]:
    op = f"adaptive_avg_pool{axes}d"

    def adaptive_avg_pool(input: Tensor, output_size: OutputSize) -> Tensor:
        """Average pooling, with windows that cover the input evenly and give `output_size`."""
        tables = _adaptive_tables(op, input, axes, output_size)
        if all(t.output == 1 for t in tables) and max(t.input for t in tables) > _LONGEST_SUM:
            check_floats(op, input)
            return input.mean(tuple(range(-axes, 0)), keepdim=True)
        return average(op, input, tables)

    return _named(op, adaptive_avg_pool)


_avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))


def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Each window's mean."""
    return _avg_pool1d(input, kernel_size, stride, padding, ceil_mode, count_include_pad)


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
        each_axis = zip(sizes, steps, taps, per_axis(op, "padding", padding, axes, 0), strict=True)
        least = tuple((n - 1) * step + count - 2 * before for n, step, count, before in each_axis)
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
