"""Counting, folding, ordering and drawing the bits of numbers."""

from collections.abc import Sequence
from math import prod

from zgrad.backends import dtypes, kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import Array
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.checks import array_of, check_choice, check_dtype
from zgrad.ops.promotion import Operand, promote_to_tensors
from zgrad.ops.shapes import Dims, new_shape
from zgrad.ops.tensor.elementwise import comparison
from zgrad.ops.tensor.reductions import reduced_axes


def _integers(op: str, input: Tensor, kinds: str = "ui") -> Array:
    if array_of(op, input).dtype.kind not in kinds:
        raise RuntimeError(f"{op}: expected integers, got {describe(input)}")
    return input._array


def bit_count(input: Tensor) -> Tensor:
    """Count the bits that are set in each integer, in two's complement.

    Args:
        input: Integers of any shape.

    Returns:
        The counts, in the shape of `input`.

    Example:
        >>> zgrad.primitives.bit_count(zgrad.tensor([0, 7, -1], dtype=zgrad.int8))
        tensor([0, 3, 8], dtype=zgrad.int8)
    """
    return wrap(kernels.bit_count(_integers("bit_count", input)))


def leading_zeros(input: Tensor) -> Tensor:
    """Count the bits that lie above the highest set bit of each integer.

    Args:
        input: Integers of any shape. Their dtype says how many bits each has.

    Returns:
        The counts, in the shape of `input`.

    Example:
        >>> zgrad.primitives.leading_zeros(zgrad.tensor([0, 1, 255], dtype=zgrad.uint8))
        tensor([8, 7, 0], dtype=zgrad.uint8)
    """
    return wrap(kernels.leading_zeros(_integers("leading_zeros", input)))


def reduce_bitwise(input: Tensor, reduce: str, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Combine the bits of integers or booleans along dimensions.

    Args:
        input: Integers or booleans of any shape.
        reduce: "and", "or" or "xor".
        dim: The dimension or dimensions to reduce, or None for all of them.
        keepdim: Whether the reduced dimensions stay, with size 1.

    Returns:
        A tensor in the dtype of `input`.

    Example:
        >>> zgrad.primitives.reduce_bitwise(zgrad.tensor([0b001, 0b100, 0b101]), "or")
        tensor(5)
    """
    op = "reduce_bitwise"
    check_choice(op, "reduce", reduce, ("and", "or", "xor"))
    axes = reduced_axes(op, input, dim)
    kept = kernels.reduce_bitwise(_integers(op, input, "bui"), axes, reduce)
    return wrap(kept if keepdim else kept.squeeze(axes))


def compare_total_order(input: Tensor, other: Operand, relation: str) -> Tensor:
    """Compare elements in the total order of floats, in which NaN and each zero have a place.

    The order is `-NaN < -inf < -0 < 0 < inf < NaN`. Integers compare as usual.

    Args:
        input: A tensor of any shape.
        other: A tensor that broadcasts with `input`, or a number.
        relation: One of "eq", "ne", "lt", "le", "gt" and "ge".

    Returns:
        A bool tensor in the shape that the two broadcast to.

    Example:
        >>> a, b = zgrad.tensor([-0.0, zgrad.inf]), zgrad.tensor([0.0, zgrad.nan])
        >>> zgrad.primitives.compare_total_order(a, b, "lt")
        tensor([True, True])
    """
    op = "compare_total_order"
    check_choice(op, "relation", relation, ("eq", "ne", "lt", "le", "gt", "ge"))
    pair = promote_to_tensors(op, input, other)
    keys = (wrap(kernels.total_order(x._array)) if x.is_floating_point() else x for x in pair)
    result: Tensor = getattr(comparison, relation)(*keys)
    return result


def random_bits(
    state: Tensor, size: Sequence[int], dtype: DType = dtypes.int32
) -> tuple[Tensor, Tensor]:
    """Draw uniformly random bits from an explicit state, as XLA's RngBitGenerator does.

    Element `i` is the low bits of SplitMix64's word at `position + i`. It is the same on every
    host, but it is not XLA's stream, and it is not fit for cryptography.

    Args:
        state: An int64 tensor of shape (2,), which holds a key and a position.
        size: The shape of the result.
        dtype: An integer dtype, which says how many bits each element has.

    Returns:
        The next state, and a tensor of shape `size`.

    Example:
        >>> zgrad.primitives.random_bits(zgrad.tensor([42, 0]), (3,), zgrad.uint8)
        (tensor([42,  3]), tensor([  4,  85, 178], dtype=zgrad.uint8))
    """
    op = "random_bits"
    shape = new_shape(op, (size,))
    if array_of(op, state).shape != (2,) or state.dtype is not dtypes.int64:
        raise RuntimeError(f"{op}: the state must be int64 [2], got {describe(state)}")
    if check_dtype(op, dtype)._numpy.kind not in "ui":
        raise RuntimeError(f"{op}: expected an integer dtype, got {dtype}")
    words = wrap(kernels.random_bits(state._array, prod(shape)))
    return state + state.new_tensor([0, prod(shape)]), words.view(shape).to(dtype)
