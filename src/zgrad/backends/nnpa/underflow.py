"""Noticing what the device has turned into zero, which it does without any status.

Each check raises Declined, so that the CPU computes the op instead.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from zgrad.backends.nnpa.abi import SMALLEST
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.nnpa.ztensor import ZTensor, magnitudes
from zgrad.backends.storage import Array

# From here up, losing a term below SMALLEST is no worse than rounding.
SAFE = SMALLEST * 2**10

# From the operands' sizes to where an elementwise result may rightly be zero.
Zeros = Callable[..., Any]


def never(*_sizes: Array) -> bool:
    return False


def with_a_factor(*sizes: Array) -> Any:
    return reduce(np.minimum, sizes) == 0


def by_cancelling(a: Array, b: Array) -> Any:
    return a == b


def _decline_if(underflowed: Any) -> None:
    if underflowed:
        raise Declined("values are too small for DLFLOAT16")


def check_whole(tiles: Iterable[ZTensor]) -> None:
    """That no element was lost on its way to the device."""
    _decline_if(any(tile.is_lossy for tile in tiles))


def check_elements(result: ZTensor, operands: Iterable[ZTensor], zeros: Zeros) -> None:
    if not (sizes := result.sizes()).all():
        _decline_if(((sizes == 0) > zeros(*(x.sizes() for x in operands))).any())


def _least(values: Array) -> float:
    """Apart from zero."""
    return float(values.min(initial=np.inf, where=values > 0))


def check_product(result: ZTensor, a: ZTensor, b: ZTensor, transposed: tuple[bool, bool]) -> None:
    """Large matrices always have some tiny terms. Those matter only where no larger ones count."""
    if a.smallest * b.smallest >= SMALLEST and not (a.is_lossy or b.is_lossy):
        return
    rows, columns = a.peaks(-2 if transposed[0] else -1), b.peaks(-1 if transposed[1] else -2)
    _decline_if(_least(rows) * _least(columns) < SAFE)
    sizes = result.sizes()
    if a.is_lossy or b.is_lossy:
        factor = max(a.is_lossy * columns.max(), b.is_lossy * rows.max())
        _decline_if(magnitudes(sizes.min()) <= SAFE * factor)
    elif not sizes.all():
        _decline_if(((sizes == 0) & (rows > 0)[:, :, None] & (columns > 0)[:, None]).any())


def check_convolution(result: ZTensor, x: ZTensor, filters: Array, relu: bool) -> None:
    """`filters` are the magnitudes on the host, (outputs, ...)."""
    if x.smallest * _least(filters) >= SMALLEST:
        return
    # After a ReLU, zeros say nothing, so every pixel must be large enough and not just every image.
    peaks = x.peaks(-1) if relu else x.peaks(-1).max((1, 2))
    _decline_if(_least(peaks) * _least(filters.reshape(len(filters), -1).max(1)) < SAFE)
    _decline_if(not relu and not result.sizes().all())


def check_average(result: ZTensor, x: ZTensor, taps: int) -> None:
    _decline_if(x.smallest < SMALLEST * taps and not result.sizes().all())
