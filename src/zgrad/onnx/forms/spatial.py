"""Convolution, pooling and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

from zgrad.backends.dtypes import float32, float64
from zgrad.core.tensor import Tensor, wrap
from zgrad.onnx.forms.form import Shape, computed, form, scalar
from zgrad.onnx.nodes import Unexportable
from zgrad.onnx.sizes import is_symbolic
from zgrad.ops.nn.norms import channels
from zgrad.ops.nn.spatial import convolution, patches, pooling, resizing
from zgrad.ops.nn.spatial.windows import as_batch
from zgrad.ops.tensor import creation, joining
from zgrad.ops.tensor import padding as pads
from zgrad.ops.tensor.sequences import arange, linspace


def _each(value: Any, axes: int) -> list[Any]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * (axes // len(values))


def _spans(taps: Shape, dilations: Shape) -> list[int]:
    return [(count - 1) * gap + 1 for count, gap in zip(taps, dilations, strict=True)]


def _window_counts(
    sizes: Shape, spans: Shape, strides: Shape, pads: Shape, ceil: bool = False
) -> list[Any]:
    counts = []
    for axis, (size, span, step) in enumerate(zip(sizes, spans, strides, strict=True)):
        before, after = pads[axis], pads[axis + len(sizes)]
        if ceil:  # a last window may overhang, if it starts inside the input
            after = min(after + step - 1, span - 1)
        counts.append((size + before + after - span) // step + 1)
    return counts


@form(convolution.conv1d, convolution.conv2d, convolution.conv3d)
def _conv(
    x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    axes = weight.ndim - 2
    strides, dilations = _each(stride, axes), _each(dilation, axes)
    spans = _spans(weight.shape[2:], dilations)
    if padding == "same":
        margins = [(span - 1) // 2 for span in spans] + [span // 2 for span in spans]
    else:
        margins = _each(0 if padding == "valid" else padding, axes) * 2
    counts = _window_counts(x.shape[-axes:], spans, strides, margins)
    attributes = {"strides": strides, "dilations": dilations, "pads": margins, "group": groups}
    return _on_batch("Conv", x, weight.size(0), counts, weight, bias, **attributes)


def _on_batch(
    op_type: str, x: Tensor, depth: Any, sizes: Shape, *rest: Any, **named: Any
) -> Tensor:
    if not x.is_floating_point():
        raise Unexportable("has no ONNX form for integers")

    def apply(x: Tensor) -> Tensor:
        inputs = (each for each in rest if each is not None)
        return computed(op_type, x, *inputs, shape=(x.size(0), depth, *sizes), **named)

    return as_batch(apply, x, len(sizes) + 2)


@form(convolution.conv_transpose1d, convolution.conv_transpose2d, convolution.conv_transpose3d)
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Any,
    stride: Any,
    padding: Any,
    extra: Any,
    groups: int,
    dilation: Any,
) -> Tensor:
    axes = weight.ndim - 2
    strides, margins, extras, dilations = (
        _each(v, axes) for v in (stride, padding, extra, dilation)
    )
    columns = x.shape[-axes:], strides, _spans(weight.shape[2:], dilations), margins, extras
    sizes = [
        (n - 1) * step + span - 2 * cut + more
        for n, step, span, cut, more in zip(*columns, strict=True)
    ]
    attributes = {"strides": strides, "dilations": dilations, "pads": margins * 2, "group": groups}
    depth = weight.size(1) * groups
    return _on_batch(
        "ConvTranspose", x, depth, sizes, weight, bias, output_padding=extras, **attributes
    )


def _pooled(
    op_type: str,
    axes: int,
    x: Tensor,
    size: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    **named: Any,
) -> Tensor:
    taps, margins = _each(size, axes), _each(padding, axes) * 2
    strides = _each(stride or taps, axes)
    spans = _spans(taps, named.get("dilations", [1] * axes))
    counts = _window_counts(x.shape[-axes:], spans, strides, margins, ceil)
    named |= {"kernel_shape": taps, "strides": strides, "pads": margins, "ceil_mode": int(ceil)}
    if not ceil:
        return _on_batch(op_type, x, x.size(-axes - 1), counts, **named)
    # Before opset 22, a tool may also keep a window that starts in the padding.
    result = _on_batch(op_type, x, x.size(-axes - 1), [count + 1 for count in counts], **named)
    for dim, count in enumerate(counts, -axes):
        result = result.narrow(dim, 0, count)
    return result


def _max_pool(axes: int) -> Callable[..., Tensor]:
    def pool(x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool) -> Tensor:
        gaps = _each(dilation, axes)
        return _pooled("MaxPool", axes, x, size, stride, padding, ceil, dilations=gaps)

    return pool


def _avg_pool(axes: int) -> Callable[..., Tensor]:
    def pool(
        x: Tensor, size: Any, stride: Any, padding: Any, ceil: bool, counts: bool, divisor: Any
    ) -> Any:
        if divisor is not None or (ceil and counts and any(_each(padding, axes))):
            return NotImplemented  # runtimes disagree on what the overhang counts for
        include = int(counts and not ceil)
        return _pooled(
            "AveragePool", axes, x, size, stride, padding, ceil, count_include_pad=include
        )

    return pool


def _adaptive(axes: int, is_max: bool) -> Callable[..., Any]:
    def pool(x: Tensor, output_size: Any) -> Any:
        sizes, asked = x.shape[-axes:], _each(output_size, axes)
        if all(count == 1 for count in asked):
            op_type = "GlobalMaxPool" if is_max else "GlobalAveragePool"
            return _on_batch(op_type, x, x.size(-axes - 1), asked)
        if not is_max:
            return NotImplemented
        for dim, (size, count) in enumerate(zip(sizes, asked, strict=True), x.ndim - axes):
            count = int(size if count is None else count)
            edges = ((size * i // count, -(-size * (i + 1) // count)) for i in range(count))
            x = joining.cat([x.narrow(dim, a, b - a).amax(dim, True) for a, b in edges], dim)
        return x

    return pool


for axes in (1, 2, 3):
    form(getattr(pooling, f"max_pool{axes}d"))(_max_pool(axes))
    form(getattr(pooling, "_avg_pool1d" if axes == 1 else f"avg_pool{axes}d"))(_avg_pool(axes))
    form(getattr(pooling, f"adaptive_max_pool{axes}d"))(_adaptive(axes, True))
    form(getattr(pooling, f"adaptive_avg_pool{axes}d"))(_adaptive(axes, False))


@form(pooling.resample)
def _resample(x: Tensor, _op: str, tables: Any, kernel: Any, _transpose: Any) -> Tensor:
    """It is linear along each axis, so its effect on the identity is a matrix to multiply by."""
    for dim, table in enumerate(tables, -len(tables)):
        matrix = wrap(kernel(creation.eye(table.input, dtype=float64)._array, (table,)))
        if ((matrix == 0) | (matrix == 1)).all() and (matrix.sum(0) == 1).all():
            x = x.index_select(dim, matrix.argmax(0))
        else:
            x = (x.transpose(dim, -1) @ matrix.to(x.dtype)).transpose(dim, -1)
    return x


@form(resizing.interpolate)
def _interpolate(x: Tensor, size: Any, factor: Any, mode: str, corners: Any, *rest: Any) -> Any:
    """For sizes that vary. With fixed ones, the op's own code reaches `resample`."""
    sizes, (_, antialias) = x.shape[2:], rest
    given = _each(factor if size is None else size, len(sizes))
    if not any(map(is_symbolic, (*sizes, *given))):
        return NotImplemented
    if antialias or mode in ("area", "bicubic") or (size is None and any(n % 1 for n in given)):
        raise Unexportable(
            "has no ONNX form for dynamic sizes, unless it is nearest or linear, and has a size"
            " or whole factors"
        )
    for dim, (old, number) in enumerate(zip(sizes, given, strict=True), 2):
        new = old * int(number) if size is None else number
        numbers, step = arange(new).float(), scalar(old, float32) / new
        if mode.startswith("nearest"):
            places = (numbers + 0.5 * (mode == "nearest-exact")) * step
            x = x.index_select(dim, places.long().clamp(max=old - 1))
            continue
        centers = linspace(0, old - 1, new) if corners else ((numbers + 0.5) * step - 0.5).relu()
        before = centers.long()
        weights = (centers - before)[(..., *[None] * (x.ndim - dim - 1))].to(x.dtype)
        first, second = (x.index_select(dim, at.clamp(max=old - 1)) for at in (before, before + 1))
        x = first + (second - first) * weights
    return x


@form(channels.conv_batch_norm_relu)
def _conv_batch_norm_relu(x: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    statistics, bias, mode, window = rest[:4], rest[4], rest[5:8], rest[8:]
    return channels.batch_norm(_conv(x, weight, bias, *window), *statistics, *mode).relu()


@form(patches.unfold)
def _unfold(x: Tensor, size: Any, dilation: Any, padding: Any, stride: Any) -> Tensor:
    taps, gaps, (rows, columns), steps = (_each(v, 2) for v in (size, dilation, padding, stride))
    x = pads.pad(x, (columns, columns, rows, rows))
    for span, gap, step in zip(_spans(taps, gaps), gaps, steps, strict=True):
        x = x.unfold(-2, span, step)[..., ::gap]
    return x.movedim((-2, -1), (-4, -3)).flatten(-2).flatten(-4, -2)
