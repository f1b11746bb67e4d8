"""Resizing images: by interpolation, with a table of taps for each axis, or by trading channels."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array, Shape
from zgrad.backends.windows import KEPT_TABLES, Taps, adaptive_taps
from zgrad.core.memory_formats import CONTIGUOUS
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of, check_choice, check_floats
from zgrad.ops.nn.spatial.pooling import average, resample
from zgrad.ops.nn.spatial.windows import PerAxis, per_axis
from zgrad.ops.shapes import whole_number

Factors = float | Sequence[float]

# The modes that blend neighbours, and the number of axes that each is for.
_BLENDING = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDING)
_KERNELS = kernels.interpolate, kernels.interpolate_backward


def _filter(distance: Array, cubic: bool, slope: float) -> Array:
    """A triangle, or Keys's cubic with the given slope at distance 1."""
    d = np.abs(distance)
    if not cubic:
        return np.asarray(np.maximum(1 - d, 0))
    near, far = ((slope + 2) * d - slope - 3) * d * d + 1, slope * (d - 1) * (d - 2) ** 2
    return np.where(d < 1, near, np.where(d < 2, far, 0))


@functools.lru_cache(maxsize=KEPT_TABLES)
def _taps(
    input: int, output: int, factor: float | None, mode: str, corners: bool, antialias: bool
) -> Taps:
    numbers = np.arange(output)[:, None]
    step = 1 / factor if factor else input / output
    if mode.startswith("nearest"):
        # In float32, as in PyTorch: the rounding decides which neighbour a boundary takes.
        centers = (numbers + 0.5 * (mode == "nearest-exact")).astype(np.float32) * np.float32(step)
        return Taps.where(input, True, np.minimum(centers.astype(np.int64), input - 1), 1)
    cubic = mode == "bicubic"
    radius = 2 if cubic else 1
    if input == output and (antialias or not cubic):
        return Taps.where(input, True, numbers, 1)
    if corners:
        step = (input - 1) / (output - 1) if output > 1 else 0
    centers = numbers * step if corners and not antialias else (numbers + 0.5) * step - 0.5
    if not antialias:
        positions = np.floor(centers) + np.arange(1 - radius, 1 + radius)
        weights = _filter(positions - centers, cubic, -0.75)
        return Taps.where(input, weights != 0, positions.clip(0, input - 1), weights)
    # When shrinking, the filter widens to cover all of the input.
    width = max(step, 1)
    reach = math.ceil(radius * width)
    positions = np.floor(centers) + np.arange(-reach, reach + 1)
    weights = _filter((positions - centers) / width, cubic, -0.5)
    weights *= (positions >= 0) & (positions < input)
    return Taps.where(input, weights != 0, positions, weights / weights.sum(1, keepdims=True))


def _new_sizes(
    sizes: Shape, size: PerAxis | None, scale_factor: Factors | None
) -> tuple[Shape, Sequence[float | None]]:
    """The result's lengths, and the factors if those gave them."""
    axes = len(sizes)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate: give either size or scale_factor")
    given = scale_factor if size is None else size
    if isinstance(given, Sequence) and len(given) != axes:
        raise ValueError(
            f"interpolate: {given} does not have a number for each axis of {list(sizes)}"
        )
    if scale_factor is None:
        return per_axis("interpolate", "size", size, axes), [None] * axes
    factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * axes
    scaled = [old * float(factor) for old, factor in zip(sizes, factors, strict=True)]
    if not all(1 <= new < 2**31 for new in scaled):
        raise RuntimeError(f"interpolate: cannot scale {list(sizes)} by {scale_factor}")
    return tuple(map(int, scaled)), factors


def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: Factors | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the 1 to 3 axes of (batch, channels, ...) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" or "bicubic".
    """
    op, shape = "interpolate", array_of("interpolate", input).shape
    check_choice(op, "mode", mode, _MODES)
    sizes = shape[2:]
    if not 1 <= len(sizes) <= 3 or len(sizes) != _BLENDING.get(mode, len(sizes)) or 0 in sizes:
        raise RuntimeError(
            f"{op}: mode {mode!r} needs a batch, channels and {_BLENDING.get(mode, '1 to 3')} axes"
            f" that are not empty; got shape {list(shape)}"
        )
    if align_corners is not None and mode not in _BLENDING:
        raise ValueError(f"{op}: align_corners means nothing in mode {mode!r}")
    if antialias and mode not in ("bilinear", "bicubic"):
        raise ValueError(f"{op}: antialias is for 'bilinear' and 'bicubic', got mode {mode!r}")
    if recompute_scale_factor and size is not None:
        raise ValueError(f"{op}: recompute_scale_factor means nothing with a size")

    new_sizes, factors = _new_sizes(sizes, size, scale_factor)
    if mode == "area":
        return average(op, input, tuple(map(adaptive_taps, sizes, new_sizes)))
    options = mode, bool(align_corners), antialias
    tables = tuple(
        _taps(old, new, None if recompute_scale_factor else factor, *options)
        for old, new, factor in zip(sizes, new_sizes, factors, strict=True)
    )
    if input.dtype is dtypes.uint8 and mode not in _BLENDING:  # float32 holds these exactly
        return resample(input.float(), op, tables, *_KERNELS).to(dtypes.uint8)
    check_floats(op, input)
    return resample(input, op, tables, *_KERNELS)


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
    blocks = input.reshape(*batch, channels // r**2, r, r, height, width)
    dense = blocks.movedim((-4, -3), (-3, -1)).clone(memory_format=CONTIGUOUS)
    return dense.view(*batch, channels // r**2, height * r, width * r)


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    _check_blocks("pixel_unshuffle", input, r := downscale_factor, (0, 1, 1))
    *batch, channels, height, width = input.shape
    blocks = input.reshape(*batch, channels, height // r, r, width // r, r)
    dense = blocks.movedim((-3, -1), (-4, -3)).clone(memory_format=CONTIGUOUS)
    return dense.view(*batch, channels * r**2, height // r, width // r)
