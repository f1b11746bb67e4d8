"""A plan's checks for values that the device has turned into zero. See csrc/nnpa/underflow.h."""

from collections.abc import Iterable, Sequence
from enum import IntEnum

from zgrad.backends.nnpa.abi import LARGEST, SMALLEST
from zgrad.backends.nnpa.builder import ZTensor

# From here up, losing a term below SMALLEST is no worse than rounding.
SAFE = SMALLEST * 2**10
TOO_SMALL = "values are too small for DLFLOAT16"


class Zeros(IntEnum):
    """Where an elementwise result may rightly be zero."""

    NEVER = 0
    WITH_A_FACTOR = 1  # where an operand is
    BY_CANCELLING = 2  # where the two operands are of one size


def check_whole(operands: Iterable[ZTensor]) -> None:
    """That no element was lost on its way to the device."""
    for x in operands:
        x.plan.native.check_whole(x.slot)


def check_elements(result: ZTensor, operands: Sequence[ZTensor], zeros: Zeros) -> None:
    result.plan.native.check_elements(result.slot, zeros, operands[0].slot, operands[-1].slot)


def check_product(result: ZTensor, a: ZTensor, b: ZTensor, transposed: tuple[bool, bool]) -> None:
    result.plan.native.check_product(result.slot, a.slot, b.slot, *transposed)


def check_convolution(result: ZTensor, x: ZTensor, filters: ZTensor, relu: bool) -> None:
    result.plan.native.check_convolution(result.slot, x.slot, filters.slot, relu)


def check_average(result: ZTensor, x: ZTensor, taps: int) -> None:
    result.plan.native.check_average(result.slot, x.slot, taps)


def check_rows(x: ZTensor, may_be_zero: bool = False) -> None:
    """That whatever a row has lost is slight beside its largest element."""
    x.plan.native.check_rows(x.slot, SAFE, may_be_zero, TOO_SMALL)


def check_attended(x: ZTensor) -> None:
    """Of attention's operands, whose products must have room for small weights too."""
    check_whole([x])
    check_rows(x, may_be_zero=True)
    x.plan.native.check_largest(x.slot, 2.0**-8, LARGEST, TOO_SMALL)


def check_below(x: ZTensor, most: float, reason: str = TOO_SMALL) -> None:
    x.plan.native.check_largest(x.slot, 0, most, reason)
