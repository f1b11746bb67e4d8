"""Reading images at any positions."""

import itertools
import math
from collections.abc import Sequence

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.autocasting import autocast_float32
from zgrad.ops.checks import check_choice, check_floats
from zgrad.ops.promotion import widened
from zgrad.ops.tensor.elementwise.comparison import where
from zgrad.ops.tensor.joining import stack
from zgrad.ops.tensor.sequences import linspace

_CUBIC = -0.75  # the free parameter of Keys's kernel


def _confined(x: Tensor, size: int, padding: str, align_corners: bool) -> Tensor:
    """Move pixel coordinates into the image, unless there are zeros around it."""
    if padding == "zeros":
        return x
    if padding == "reflection" and size > 1:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        x = low + span - ((x - low).remainder(2 * span) - span).abs()
    return where(x > 0, where(x < size - 1, x, size - 1), 0)


def _taps(
    grid: Tensor, size: int, mode: str, padding: str, align_corners: bool
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the pixels that each result reads, and their weights."""
    x = (grid + 1) / 2 * (size - 1) if align_corners else ((grid + 1) * size - 1) / 2
    if mode != "bicubic":
        x = _confined(x, size, padding, align_corners)
    if mode == "nearest":
        return [(x.detach().round(), x.round() * 0 + 1)]
    first = x.detach().floor()
    t = x - first
    if mode == "bilinear":
        return [(first, 1 - t), (first + 1, t)]
    inner = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (t, 1 - t)]
    weights = _CUBIC * t * (1 - t).square(), *inner, _CUBIC * (1 - t) * t.square()
    places = (_confined(first + shift, size, padding, align_corners) for shift in range(-1, 3))
    return list(zip(places, weights, strict=True))


@autocast_float32
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Interpolate images at the positions in `grid`, where -1 and 1 are the edges.

    (batch, channels, *sizes), (batch, *new_sizes, axes) -> (batch, channels, *new_sizes), for 2 or
    3 axes. A position gives its last axis first, as in (x, y).
    """
    op = "grid_sample"
    check_floats(op, input, grid)
    check_choice(op, "mode", mode, ("bilinear", "nearest", "bicubic"))
    check_choice(op, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    sizes = input.shape[2:]
    fits = grid.ndim == input.ndim and grid.shape[:: grid.ndim - 1 or 1] == (len(input), len(sizes))
    if not fits or len(sizes) not in ((2,) if mode == "bicubic" else (2, 3)) or 0 in sizes:
        raise RuntimeError(f"{op}: cannot sample {describe(input)} at {describe(grid)} by {mode}")
    pixels, positions = widened(input).flatten(2), widened(grid).flatten(1, -2).unsqueeze(1)
    axes = []
    for axis, size in enumerate(sizes):
        taps = _taps(positions[..., -1 - axis], size, mode, padding_mode, bool(align_corners))
        step, checked = math.prod(sizes[axis + 1 :]), []
        for place, weight in taps:
            inside = (place >= 0) & (place < size)
            checked.append((where(inside, place, 0).long() * step, weight, inside))
        axes.append(checked)
    total = pixels.new_zeros(())
    for (index, weight, inside), *others in itertools.product(*axes):
        for offset, factor, also_inside in others:
            index, weight, inside = index + offset, weight * factor, inside & also_inside
        values = pixels.gather(2, index.expand(-1, input.size(1), -1))
        total = total + where(inside, values, 0) * where(inside, weight, 0)
    return total.unflatten(2, grid.shape[1:-1]).to(input.dtype)


@autocast_float32
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The `grid_sample` positions of affine maps (batch, axes, axes + 1), for results of `size`."""
    check_floats("affine_grid", theta)
    sizes = tuple(size[2:])
    if len(sizes) not in (2, 3) or theta.shape != (size[0], len(sizes), len(sizes) + 1):
        raise ValueError(f"affine_grid: {describe(theta)} does not fit the size {list(size)}")
    maps, columns = widened(theta), []
    for axis, length in enumerate(reversed(sizes)):
        edge = float(length > 1) if align_corners else 1 - 1 / max(length, 1)
        steps = linspace(-edge, edge, length, dtype=maps.dtype)
        columns.append(steps.view(length, *[1] * axis).expand(sizes))
    points = stack([*columns, maps.new_ones(sizes)], -1).flatten(0, -2)
    return (points @ maps.mT).unflatten(1, sizes).to(theta.dtype)
