"""How convolution and pooling run on the device, which takes images with their channels last.

A signal of one axis is an image one row high. A batch is tiled only between its images.
"""

from collections.abc import Sequence
from math import prod

from zgrad.backends.nnpa import abi, functions, underflow
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.tiling import Role, device_bytes
from zgrad.backends.storage import Shape
from zgrad.backends.windows import Axis, Tables, Window, lengths

_ONE_ROW = Axis(1, 1, 1, 1, 1, 0)


def _planar(axes: Sequence[Axis]) -> Window:
    if len(axes) > 2:
        raise Declined("the device has no windows of 3 axes")
    return (_ONE_ROW, *axes)[-2:]


def _strides(window: Window, same: bool, limits: abi.WindowLimits) -> Shape:
    sizes, taps = lengths(window, "input"), lengths(window, "taps")
    strides = (0, 0) if sizes == taps and not same else lengths(window, "stride")
    if not functions.window_fits(sizes, taps, strides, same, limits):
        raise Declined("the window, its stride or the image is beyond the device's limits")
    return strides


def _tiled(device: Device, window: Window, batch: int, inputs: int, outputs: int) -> list[Shape]:
    """The input's shape and tile, and the result's."""
    source = batch, *lengths(window, "input"), inputs
    result = batch, *lengths(window, "output"), outputs
    count = device.images_per_tile(source, result)
    if not count:
        raise Declined("an image is beyond the device's limits")
    return [source, (count, *source[1:]), result, (count, *result[1:])]


def _pads_as_the_device_does(axis: Axis) -> bool:
    """Only if both sides get the same, so that nothing rests on where an odd row would go."""
    return axis.output == -(-axis.input // axis.stride) and axis.before == max(axis.after, 0)


def _framed(window: Window) -> Window:
    """The window over a copy of the input that includes its padding."""
    framed = tuple(a._replace(input=a.before + a.input + max(a.after, 0), before=0) for a in window)
    if lengths(framed, "input") == lengths(framed, "taps"):
        return framed
    # A side gets the slack that the limits ask for, and a stride that steps past it.
    return tuple(
        a._replace(input=a.input + 1, stride=2) if a.input == a.taps else a for a in framed
    )


def convolution(
    device: Device,
    x: Argument,
    weight: Argument,
    bias: Argument | None,
    axes: Window,
    groups: int,
    relu: bool,
) -> Plan:
    device.require(["convolution"])
    window = wanted = _planar(axes)
    if groups > 1 or any(axis.taps > 1 and axis.dilation > 1 for axis in window):
        raise Declined("the device has no groups or dilation")
    if any(axis.before < 0 or -axis.after >= axis.stride for axis in window):
        raise Declined("negative padding")
    same = all(map(_pads_as_the_device_does, window))
    window = window if same else _framed(window)
    strides = _strides(window, same, abi.CONVOLUTION_LIMITS)
    (batch, inputs), outputs = x.shape[:2], len(weight)
    source, source_tile, shape, tile = _tiled(device, window, batch, inputs, outputs)
    filters = *lengths(window, "taps"), inputs, outputs
    if not device.library.holds(filters, device_bytes(*filters)):
        raise Declined("the filters are beyond the device's limits")

    plan, images, results = Plan(device), x.channels_last(), {}
    images = images.unsqueeze(1) if x.ndim == 3 else images
    corner = None if source == images.shape else (wanted[0].before, wanted[1].before)
    parts = plan.operand(images, source, source_tile, corner=corner)
    by_tap = weight.transpose(*range(2, weight.ndim), 1, 0)
    taps = plan.whole(by_tap, filters, Role.FILTERS)
    addend = None if bias is None else plan.whole(bias, (1, 1, outputs), Role.BIAS)
    for place, part in parts.items():
        underflow.check_whole(filter(None, (part, taps, addend)))
        results[place] = functions.convolve(part, taps, addend, strides, same, relu)
        underflow.check_convolution(results[place], part, taps, relu)
    out = plan.empty((batch, outputs, *lengths(axes, "output")), x.dtype)
    plan.store(out.channels_last(), results, shape, tile)
    plan.estimate(["convolution"], shape, inputs, prod(filters[:2]))
    return plan.returning(out)


def pool(device: Device, x: Argument, tables: Tables, *, name: str) -> Plan:
    device.require([name])
    axes = [axis for table in tables if (axis := table.plain_axis)]
    if len(axes) < len(tables):
        raise Declined("the windows are padded, dilated or uneven")
    if name == "avg_pool" and any(
        (table.weights != 1 / axis.taps).any() for table, axis in zip(tables, axes, strict=True)
    ):
        raise Declined("the divisor is not the window's size")
    window, (*batch, channels) = _planar(axes), x.shape[: -len(axes)]
    taps, strides = lengths(window, "taps"), _strides(window, False, abi.POOL_LIMITS)
    source, source_tile, shape, tile = _tiled(device, window, prod(batch), channels, channels)

    plan, results = Plan(device), {}
    order = *range(len(batch)), *range(len(batch) + 1, x.ndim), len(batch)
    for place, part in plan.operand(x.transpose(*order), source, source_tile).items():
        underflow.check_whole([part])
        results[place] = functions.pool(name, part, taps, strides)
        if name == "avg_pool":
            underflow.check_average(results[place], part, prod(taps))
    out = plan.empty((*batch, channels, *(table.output for table in tables)), x.dtype)
    plan.store(out.transpose(*order), results, shape, tile)
    plan.estimate([name], shape, taps=prod(taps))
    return plan.returning(out)
