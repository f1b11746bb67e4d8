"""Logic and shifts. Shifting by a negative count, or by the width, moves all bits out."""

from collections.abc import Callable

from zgrad.backends import dtypes, kernels
from zgrad.backends.storage import Array
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.casts import cast
from zgrad.ops.checks import Example, array_of
from zgrad.ops.promotion import Operand, integer_operands, promote_to_tensors
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.elementwise.comparison import Binary


def _bits_of(op: str, input: Tensor) -> Array:
    array = array_of(op, input)
    if input.dtype._has_gradients:
        raise RuntimeError(f"{op}: expected integers or booleans, got {describe(input)}")
    return array


def _bitwise(kernel: kernels.Elementwise, symbol: str) -> Binary:
    op = kernel.name

    def combine(input: Tensor, other: Operand) -> Tensor:
        a, b = promote_to_tensors(op, input, other)
        return wrap(kernel(_bits_of(op, a), b._array))

    combine.__name__, combine.__doc__ = op, f"`input {symbol} other`, for each element."
    return combine


bitwise_and = _bitwise(kernels.bitwise_and, "&")
bitwise_or = _bitwise(kernels.bitwise_or, "|")
bitwise_xor = _bitwise(kernels.bitwise_xor, "^")


def bitwise_not(input: Tensor) -> Tensor:
    """`~input`"""
    return wrap(kernels.bitwise_not(_bits_of("bitwise_not", input)))


def _truths(op: str, *inputs: Tensor) -> list[Tensor]:
    common_shape(op, *(array_of(op, input).shape for input in inputs))
    return [cast(input, dtypes.bool_) for input in inputs]


def logical_not(input: Tensor) -> Tensor:
    """True where `input` is zero."""
    return bitwise_not(*_truths("logical_not", input))


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """True where neither is zero."""
    return bitwise_and(*_truths("logical_and", input, other))


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """True where either is not zero."""
    return bitwise_or(*_truths("logical_or", input, other))


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """True where exactly one is not zero."""
    return bitwise_xor(*_truths("logical_xor", input, other))


def _shifter(
    op: str,
    signed: kernels.Elementwise,
    summary: str,
    example: Example,
    unsigned: kernels.Elementwise | None = None,
) -> Callable[[Operand, Operand], Tensor]:
    def shift(input: Operand, other: Operand) -> Tensor:
        a, b = integer_operands(op, input, other)
        kernel = signed if a.dtype.is_signed or unsigned is None else unsigned
        return wrap(kernel(a._array, b._array))

    shift.__name__ = op
    shift.__doc__ = f"""{summary}

    Args:
        input: Integers of any shape.
        other: The counts, as a number or as integers that broadcast with `input`. A negative
            count, or one of at least the dtype's width, moves all the bits out.

    Returns:
        Integers in the shape that the two broadcast to.

    Example:
        >>> x = zgrad.tensor([-8, 8], dtype=zgrad.int8)
        >>> {example[0]}
        {example[1]}
    """
    return shift


bitwise_left_shift = _shifter(
    "bitwise_left_shift",
    kernels.shift_left,
    "Shift the bits of `input` left, as `input << other` does.",
    ("zgrad.bitwise_left_shift(x, 1).tolist()", "[-16, 16]"),
)
bitwise_right_shift = _shifter(
    "bitwise_right_shift",
    kernels.shift_right_arithmetic,
    "Shift the bits of `input` right and keep its sign, as `input >> other` does.",
    ("zgrad.bitwise_right_shift(x, 1).tolist()", "[-4, 4]"),
    unsigned=kernels.shift_right_logical,
)
shift_right_arithmetic = _shifter(
    "shift_right_arithmetic",
    kernels.shift_right_arithmetic,
    "Shift `input` right by `other`, bringing in copies of its top bit, even if it is unsigned.",
    ("zgrad.primitives.shift_right_arithmetic(x, 1).tolist()", "[-4, 4]"),
)
shift_right_logical = _shifter(
    "shift_right_logical",
    kernels.shift_right_logical,
    "Shift `input` right by `other`, bringing in zeros, even if it is negative.",
    ("zgrad.primitives.shift_right_logical(x, 1).tolist()", "[124, 4]"),
)
