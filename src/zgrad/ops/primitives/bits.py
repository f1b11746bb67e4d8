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
    """How many bits of each integer are set, in two's complement."""
    return wrap(kernels.bit_count(_integers("bit_count", input)))


def leading_zeros(input: Tensor) -> Tensor:
    """How many bits of each integer lie above its highest set bit."""
    return wrap(kernels.leading_zeros(_integers("leading_zeros", input)))


def reduce_bitwise(input: Tensor, reduce: str, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The "and", "or" or "xor" of integers or booleans, along `dim` or of all of them."""
    op = "reduce_bitwise"
    check_choice(op, "reduce", reduce, ("and", "or", "xor"))
    axes = reduced_axes(op, input, dim)
    kept = kernels.reduce_bitwise(_integers(op, input, "bui"), axes, reduce)
    return wrap(kept if keepdim else kept.squeeze(axes))


def compare_total_order(input: Tensor, other: Operand, relation: str) -> Tensor:
    """Test "eq", "ne", "lt", "le", "gt" or "ge" in the order -NaN < -inf < -0 < 0 < inf < NaN."""
    op = "compare_total_order"
    check_choice(op, "relation", relation, ("eq", "ne", "lt", "le", "gt", "ge"))
    pair = promote_to_tensors(op, input, other)
    keys = (wrap(kernels.total_order(x._array)) if x.is_floating_point() else x for x in pair)
    result: Tensor = getattr(comparison, relation)(*keys)
    return result


def random_bits(
    state: Tensor, size: Sequence[int], dtype: DType = dtypes.int32
) -> tuple[Tensor, Tensor]:
    """(the next state, integers of uniformly random bits). XLA's RngBitGenerator.

    `state` is an int64 (key, position) pair. Element i is the low bits of SplitMix64's word at
    `position + i`, so it is the same on every host. It is not fit for cryptography.
    """
    op = "random_bits"
    shape = new_shape(op, (size,))
    if array_of(op, state).shape != (2,) or state.dtype is not dtypes.int64:
        raise RuntimeError(f"{op}: the state must be int64 [2], got {describe(state)}")
    if check_dtype(op, dtype)._numpy.kind not in "ui":
        raise RuntimeError(f"{op}: expected an integer dtype, got {dtype}")
    words = wrap(kernels.random_bits(state._array, prod(shape)))
    return state + state.new_tensor([0, prod(shape)]), words.view(shape).to(dtype)
