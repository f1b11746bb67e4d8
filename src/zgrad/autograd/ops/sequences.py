"""New tensors of regular sequences."""

from collections.abc import Callable, Sequence

import numpy as np

from zgrad.autograd.ops.checks import new_shape, whole_number, wrap_dim
from zgrad.autograd.ops.creation import Device, arange, chosen_dtype, from_values
from zgrad.autograd.tensor import Tensor
from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType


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


def iota(size: Sequence[int], dim: int, *, dtype: DType | None = None) -> Tensor:
    """A tensor whose elements are their own index along `dim`, as int64 by default."""
    shape = new_shape("iota", (size,))
    if not shape:
        raise RuntimeError(f"iota: shape [] has no dim {dim}")
    dim = wrap_dim("iota", dim, len(shape))
    line = arange(shape[dim], dtype=chosen_dtype("iota", dtype, None, dtypes.int64))
    return line.view(shape[dim], *[1] * (len(shape) - dim - 1)).expand(shape).contiguous()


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
