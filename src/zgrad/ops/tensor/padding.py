"""Padding. A negative amount crops."""

from collections.abc import Sequence
from typing import Any

from zgrad.backends import kernels
from zgrad.backends.context import context
from zgrad.backends.storage import empty
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor
from zgrad.ops.autocasting import in_float32
from zgrad.ops.checks import array_of, check_choice
from zgrad.ops.shapes import along, integers
from zgrad.ops.tensor.creation import as_element
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


def padded_length(size: int, amounts: Sequence[int]) -> int:
    before, after, between = amounts
    return before + size + max(size - 1, 0) * between + after


def pad_constant(op: str, input: Tensor, amounts: Sequence[Sequence[int]], value: float) -> Tensor:
    """Pad by a (before, after, between) for each dimension."""
    shape, sources, places = [], [], []
    for size, (before, after, between) in zip(input.shape, amounts, strict=True):
        step, length = between + 1, padded_length(size, (before, after, between))
        if length < 0 or between < 0:
            raise RuntimeError(f"{op}: cannot pad shape {list(input.shape)} by {list(amounts)}")
        # Element i lands at before + i * step, if that is inside.
        first = max(-(before // step), 0)
        stop = max(min(-((before - length) // step), size), first)
        shape.append(length)
        sources.append(slice(first, stop))
        places.append(slice(before + first * step, before + stop * step, step))
    result, kept = empty(tuple(shape), input._array.dtype), input[tuple(sources)]
    kernels.copy(result, as_element(op, value, input.dtype))
    interior: Any = (*places, ...)  # the Ellipsis keeps a single element an array
    kernels.copy(result[interior], kept._array)
    return record(op, result, Tensor.__getitem__, kept, tuple(places))


def _extended(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """Pad one dimension with copies of its own slices."""
    size = input.size(dim)
    middle = input[along(dim, slice(max(-before, 0), max(size + after, 0)))]
    if mode == "circular":  # wraps around what is left after cropping
        input, size, before, after = middle, middle.size(dim), max(before, 0), max(after, 0)

    def outside(start: int, stop: int) -> Tensor:
        positions = arange(min(start, stop), stop)
        if mode == "reflect":
            positions = size - 1 - (size - 1 - positions.abs()).abs()
        elif mode == "replicate":
            positions = positions.clamp(0, size - 1)
        else:
            positions = positions % max(size, 1)
        return input[along(dim, positions)]

    end = size + after
    return cat([outside(-before, min(end, 0)), middle, outside(max(size, -before), end)], dim)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add elements at the ends of the last dimensions.

    Args:
        input: A tensor of any shape.
        pad: The amounts before and after the last dimension, then those of the one before it, and
            so on. A negative amount crops.
        mode: "constant", "reflect", "replicate" or "circular". The last three pad the one to three
            spatial dimensions of (batch, channels, ...), in which the batch may be left out.
        value: What "constant" pads with. The default is 0.

    Returns:
        A new tensor, in which each padded size has grown by its two amounts.

    Example:
        >>> x = zgrad.tensor([[1.0, 2.0, 3.0]])
        >>> F.pad(x, (1, 2))
        tensor([[0., 1., 2., 3., 0., 0.]])
        >>> F.pad(x, (1, 2), mode="reflect")
        tensor([[2., 1., 2., 3., 2., 1.]])
    """
    shape, amounts = array_of("pad", input).shape, integers("pad", (pad,))
    check_choice("pad", "mode", mode, ("constant", "reflect", "replicate", "circular"))
    pairs = list(zip(amounts[-2::-2], amounts[::-2], strict=False))
    unpadded = len(shape) - len(pairs)
    misfit = RuntimeError(f"pad: cannot pad shape {list(shape)} by {list(amounts)} in {mode} mode")
    if len(amounts) % 2 or unpadded < 0:
        raise misfit
    padded = list(zip(shape[unpadded:], pairs, strict=True))
    if mode == "constant":
        if any(size + min(a, 0) + min(b, 0) < 0 for size, (a, b) in padded):
            raise misfit
        triples = [(0, 0, 0)] * unpadded + [(*pair, 0) for pair in pairs]
        return pad_constant("pad", input, triples, 0 if value is None else value)
    if value:
        raise RuntimeError(f"pad: {mode} mode takes no value, got {value}")
    if unpadded not in (1, 2) or len(pairs) not in (1, 2, 3):
        raise misfit
    for size, (a, b) in padded:
        most = {"reflect": size - 1, "circular": size + min(a, b, 0)}.get(mode, max(a, b))
        if not size or size + a + b < (mode != "circular") or max(a, b) > most:
            raise misfit
    if context.autocast and mode != "circular" and (mode, len(pairs)) != ("reflect", 3):
        input = in_float32(input)
    for dim, pair in enumerate(pairs, unpadded):
        input = _extended(input, dim, *pair, mode)
    return input
