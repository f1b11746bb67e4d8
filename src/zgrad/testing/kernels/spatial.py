"""Samplers for the convolution, pooling, normalisation and recurrent kernels."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.storage import Array, Shape
from zgrad.backends.windows import Axis, Tables, Window, adaptive_taps, lengths, sliding_taps
from zgrad.testing.kernels import recurrent
from zgrad.testing.kernels.draws import Draws

Arguments = tuple[Any, ...]


def _window(draw: Draws, plain: bool, crops: bool) -> Window:
    """One axis may be long. A `plain` window has at most two axes, and no dilation or cropping."""
    axes = draw.integer(1, 2 if plain else 3)
    long_axis, window = draw.integer(0, axes - 1), []
    for number in range(axes):
        taps, stride = draw.size(3 if axes == 3 else 5, 1), draw.size(3, 1)
        dilation = 1 if plain else draw.size(3, 1)
        before, after = (
            draw.integer(0 if plain else -1, 3)
            if crops
            else draw.integer(0, 0 if plain else taps // 2)
            for _ in range(2)
        )
        span = (taps - 1) * dilation + 1
        room = draw.integer(0, 300 // axes**2 if number == long_axis else 8 - 2 * axes)
        length = max(span - before - after, 1) + room
        output = (length + before + after - span) // stride + 1
        window.append(Axis(length, output, taps, stride, dilation, before))
    return tuple(window)


def _three_by_three(draw: Draws) -> Window:
    """Over images of which four are enough for Winograd's method."""
    sizes = [(draw.integer(9, most), draw.integer(-1, 3), draw.integer(-1, 3)) for most in (14, 40)]
    return tuple(Axis(n + 2 - before - after, n, 3, 1, 1, before) for n, before, after in sizes)


def _convolution_operands(draw: Draws) -> tuple[Array, Array, Array, Window, int]:
    """Arrays like the input, the weight and the result: ungrouped, grouped or depthwise."""
    kind = draw.integer(0, 4)
    window, batch = _window(draw, kind == 0, crops=True), draw.size(3)
    if kind == 4:
        window, batch = _three_by_three(draw), 4
        groups, inputs, outputs = 1, draw.size(25, 16), draw.size(35, 16)
    elif kind < 2:
        groups, inputs, outputs = 1, draw.size(draw.choice([8, 8, 70])), draw.size(70)
    elif kind == 2:
        groups, inputs, outputs = draw.size(3, 1), draw.size(5, 1), draw.size(20, 1)
    else:
        groups, inputs, outputs = draw.size(40, 1), 1, 1
    return (
        draw.floats((batch, groups * inputs, *lengths(window, "input")), -1, 1),
        draw.floats((groups * outputs, inputs, *lengths(window, "taps")), -1, 1),
        draw.floats((batch, groups * outputs, *lengths(window, "output")), -1, 1),
        window,
        groups,
    )


def _convolution(draw: Draws) -> Arguments:
    x, weight, _, *options = _convolution_operands(draw)
    return x, weight, draw.maybe_vector(len(weight)), *options, draw.flag()


def _convolution_transposed(draw: Draws) -> Arguments:
    x, weight, y, *options = _convolution_operands(draw)
    return y, weight, draw.maybe_vector(x.shape[1]), *options


def _convolution_backward(draw: Draws) -> Arguments:
    x, weight, y, *options = _convolution_operands(draw)
    return y, *draw.choice([(x, weight), (x, None), (None, weight)]), *options


def _tables(draw: Draws) -> tuple[Shape, Shape, Tables]:
    """The shapes of an input and of its result, and sliding or adaptive taps between them."""
    kind = draw.integer(0, 2)
    window = _window(draw, kind == 0, crops=False)
    if kind < 2:
        tables = tuple(sliding_taps(axis, None, draw.flag()) for axis in window)
    else:
        tables = tuple(adaptive_taps(axis.input, draw.size(axis.input + 5)) for axis in window)
    planes = (draw.size(3), draw.size(20, 1))[draw.integer(0, 1) :]
    sizes = ((taps.input, taps.output) for taps in tables)
    inputs, outputs = zip(*sizes, strict=True)
    return (*planes, *inputs), (*planes, *outputs), tables


def _resample(draw: Draws, backward: bool) -> Arguments:
    *shapes, tables = _tables(draw)
    return draw.floats(shapes[backward]), tables


def _max_pool(draw: Draws, backward: bool) -> Arguments:
    inputs, outputs, tables = _tables(draw)
    x = draw.floats(inputs) if draw.flag() else draw.integers(inputs, -2, 2, np.float32)  # ties
    return (draw.floats(outputs), x, tables) if backward else (x, tables)


def _channels(draw: Draws, groups: int) -> Array:
    axes = draw.shape(2, least=1) if draw.integer(0, 7) else (draw.integer(2000, 5000),)
    return draw.floats((draw.size(40 if prod(axes) < 9 else 3, 1), groups * draw.size(5, 1), *axes))


def _batch_norm(draw: Draws) -> Arguments:
    x = _channels(draw, draw.size(4, 1))
    channels = x.shape[1]
    given = draw.floats((channels, 2), 0, 2) if draw.flag() else None
    return x, draw.maybe_vector(channels), draw.maybe_vector(channels), given, 0.1, draw.flag()


def _wanted(draw: Draws) -> tuple[bool, ...]:
    return draw.flag(), draw.flag(), draw.flag()


def _norm_gradient(draw: Draws, x: Array) -> Array:
    """Lopsided, since a long sum that cancels has no accuracy relative to its result."""
    return draw.laid_out((draw.floats(x.shape, 0, 2) + x / 2).astype(np.float32))


def _batch_norm_backward(draw: Draws) -> Arguments:
    x, weight, _, given, eps, relu = arguments = _batch_norm(draw)
    y, stats = kernels.batch_norm.reference(*arguments)
    stats = given if stats is None else draw.laid_out(stats.astype(np.float32))
    rectified = draw.laid_out(y.astype(np.float32)) if relu else None
    return _norm_gradient(draw, x), x, weight, stats, rectified, eps, given is None, *_wanted(draw)


def _group_norm(draw: Draws) -> Arguments:
    x = _channels(draw, groups := draw.size(4, 1))
    return x, draw.maybe_vector(x.shape[1]), draw.maybe_vector(x.shape[1]), groups, 0.1


def _group_norm_backward(draw: Draws) -> Arguments:
    x, weight, *_, eps = arguments = _group_norm(draw)
    stats = draw.laid_out(kernels.group_norm.reference(*arguments)[1].astype(np.float32))
    return _norm_gradient(draw, x), x, weight, stats, eps, *_wanted(draw)


def _l2_norm(draw: Draws, arity: int) -> Arguments:
    shape = (*draw.shape(2), draw.size(150))
    return *(draw.floats(shape) for _ in range(arity)), draw.choice([0.5, 5.0])


def _step(draw: Draws, gates: Shape) -> Arguments:
    rows, width = draw.size(20), draw.size(70)
    return tuple(draw.floats((rows, count * width)) for count in gates)


SAMPLERS: dict[str, Callable[[Draws], Arguments]] = {
    "convolution": _convolution,
    "convolution_transposed": _convolution_transposed,
    "convolution_backward": _convolution_backward,
    "max_pool": partial(_max_pool, backward=False),
    "max_pool_indices": partial(_max_pool, backward=False),
    "max_pool_backward": partial(_max_pool, backward=True),
    "avg_pool": partial(_resample, backward=False),
    "avg_pool_backward": partial(_resample, backward=True),
    "interpolate": partial(_resample, backward=False),
    "interpolate_backward": partial(_resample, backward=True),
    "batch_norm": _batch_norm,
    "batch_norm_backward": _batch_norm_backward,
    "group_norm": _group_norm,
    "group_norm_backward": _group_norm_backward,
    "l2_norm": partial(_l2_norm, arity=1),
    "l2_norm_backward": partial(_l2_norm, arity=2),
    "recurrent_layer": recurrent.sample,
    "lstm_step": partial(_step, gates=(4, 4, 1)),
    "lstm_step_backward": partial(_step, gates=(1, 1, 5, 1)),
    "gru_step": partial(_step, gates=(3, 3, 1)),
    "gru_step_backward": partial(_step, gates=(1, 4, 1)),
}
