"""New tensors of regular sequences: ranges, a triangle's indices, and window functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import Device
from zgrad.ops.promotion import checked_operand
from zgrad.ops.shapes import new_shape, whole_number
from zgrad.ops.tensor.creation import chosen_dtype, from_values, placement_keywords, tensor


@placement_keywords
def arange(
    start: float | None = None,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Count from `start` up to, but not including, `end`.

    Given one number, it counts from 0 up to that number.

    Args:
        start: The first value.
        end: The bound, which is left out.
        step: The difference between neighbours. It may be negative.
        dtype: The dtype of the result. The default is int64 if all three numbers are integers, and
            otherwise the default float dtype.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A vector of `ceil((end - start) / step)` elements.

    Example:
        >>> zgrad.arange(4)
        tensor([0, 1, 2, 3])
        >>> zgrad.arange(1, 2, 0.25)
        tensor([1.0000, 1.2500, 1.5000, 1.7500])
    """
    bounds = (0, start, step) if end is None else (0 if start is None else start, end, step)
    operands = [checked_operand("arange", x) for x in bounds]
    numbers: list[Any] = [x.item() if isinstance(x, Tensor) else x for x in operands]
    if dtype in (dtypes.int64, dtypes.uint64) and all(x % 1 == 0 for x in numbers):
        numbers = list(map(int, numbers))  # as floats, large ones would be rounded
    first, stop, stride = numbers
    if not all(map(math.isfinite, numbers)) or stride == 0 or (stop - first) * stride < 0:
        raise RuntimeError(f"arange: cannot get from {first} to {stop} in steps of {stride}")
    whole = all(isinstance(number, int) for number in numbers)
    count = len(range(first, stop, stride)) if whole else math.ceil((stop - first) / stride)
    dtype = chosen_dtype("arange", dtype, device, dtypes.int64 if whole else None)
    return from_values(first + stride * np.arange(count), dtype, requires_grad)


@placement_keywords
def linspace(
    start: float,
    end: float,
    steps: int,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """Make evenly spaced numbers from `start` to `end`, with both included.

    Args:
        start: The first value.
        end: The last value.
        steps: The number of values.
        dtype: The dtype of the result. The default is float32, or what `set_default_dtype` chose.
        device: Only "cpu" or None is accepted.
        requires_grad: Whether ops on the result are recorded for `backward`.

    Returns:
        A vector of shape (steps,).

    Example:
        >>> zgrad.linspace(0, 1, 5)
        tensor([0.0000, 0.2500, 0.5000, 0.7500, 1.0000])
    """
    (count,) = new_shape("linspace", (steps,))
    first, last = (complex(checked_operand("linspace", x)) for x in (start, end))
    is_complex = isinstance(start, complex) or isinstance(end, complex) or first.imag or last.imag
    dtype = chosen_dtype("linspace", dtype, device, dtypes.of_number(0j if is_complex else 0.0))
    if is_complex and not dtype.is_complex:
        raise RuntimeError(f"linspace: {dtype} cannot hold the numbers from {start} to {end}")
    if dtype._numpy.kind in "ui" and max(abs(first), abs(last)) < 2**53:
        # As in PyTorch, the ends lose their fractions first.
        values = np.linspace(int(first.real), int(last.real), count)
    elif dtype._numpy.kind in "ui":  # which float64 would round
        from fractions import Fraction  # slow to import

        low, high, gaps = int(start), int(end), max(count - 1, 1)
        exact = [int(low + Fraction((high - low) * i, gaps)) for i in range(count)]
        return tensor(exact, dtype=dtype, requires_grad=requires_grad)
    else:
        ends: Any = (first, last) if is_complex else (first.real, last.real)
        room = 2 if abs(last - first) == math.inf else 1
        values = np.linspace(ends[0] / room, ends[1] / room, count) * room
    return from_values(values, dtype, requires_grad)


def logspace(
    start: float,
    end: float,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the powers `linspace(start, end, steps)`."""
    (count,) = new_shape("logspace", (steps,))
    with np.errstate(all="ignore"):
        values = np.logspace(float(start), float(end), count, base=float(base))
    return from_values(values, chosen_dtype("logspace", dtype, device), requires_grad)


def _triangle(op: str, positions: Callable[..., object], part: str) -> Callable[..., Tensor]:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Device = None
    ) -> Tensor:
        rows, columns = new_shape(op, (row, col))
        values = np.array(positions(rows, whole_number(op, "offset", offset), columns))
        return from_values(values, chosen_dtype(op, dtype, device, dtypes.int64))

    indices.__name__ = op
    indices.__doc__ = f"The rows and columns, as (2, count), of what `{part}` keeps of a matrix."
    return indices


tril_indices = _triangle("tril_indices", np.tril_indices, "tril")
triu_indices = _triangle("triu_indices", np.triu_indices, "triu")


def _window(op: str, shape: Callable[[int], object], name: str) -> Callable[..., Tensor]:
    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DType | None = None,
        device: Device = None,
        requires_grad: bool = False,
    ) -> Tensor:
        (length,), dtype = new_shape(op, (window_length,)), chosen_dtype(op, dtype, device)
        if not dtype.is_floating_point:
            raise RuntimeError(f"{op}: expected a floating-point dtype, got {dtype}")
        values = np.asarray(shape(length + (periodic and length > 1)))[:length]
        return from_values(values, dtype, requires_grad)

    window.__name__ = op
    window.__doc__ = f"The {name} window: symmetric, or if `periodic` one longer without its end."
    return window


hann_window = _window("hann_window", np.hanning, "Hann")
hamming_window = _window("hamming_window", np.hamming, "Hamming")
blackman_window = _window("blackman_window", np.blackman, "Blackman")
bartlett_window = _window("bartlett_window", np.bartlett, "triangular")
