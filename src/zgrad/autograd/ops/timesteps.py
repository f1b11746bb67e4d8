"""Telling a diffusion model which step it is at."""

import math

from zgrad.autograd.ops.checks import whole_number
from zgrad.autograd.ops.creation import arange
from zgrad.autograd.ops.joining import cat
from zgrad.autograd.ops.promotion import as_floating
from zgrad.autograd.tensor import Tensor
from zgrad.backends.dtypes import float64


def timestep_embedding(timesteps: Tensor, dim: int, max_period: float = 10000.0) -> Tensor:
    """(...) -> (..., dim): cosines, then sines, then a zero if `dim` is odd.

    Angle i is `timesteps * max_period ** (-i / (dim // 2))`.
    """
    op = "timestep_embedding"
    dtype = as_floating(op, timesteps).dtype
    if whole_number(op, "dim", dim) < 1 or not 0 < max_period < math.inf:
        raise ValueError(f"{op}: dim and max_period must be positive, got {dim} and {max_period}")
    # In single precision, an angle near 1000 would keep only four decimals.
    rates = (arange(dim // 2, dtype=float64) * (-math.log(max_period) / (dim // 2 or 1))).exp()
    angles = timesteps.double().unsqueeze(-1) * rates
    padding = angles.new_zeros((*timesteps.shape, dim % 2))
    return cat([angles.cos(), angles.sin(), padding], -1).to(dtype)
