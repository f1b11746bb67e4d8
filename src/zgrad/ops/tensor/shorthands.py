"""PyTorch's names for short uses of other ops."""

from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of, check_same_dtype, checked_tensor, signed_positions
from zgrad.ops.promotion import Operand, reject_bool
from zgrad.ops.shapes import common_shape
from zgrad.ops.tensor.elementwise.arithmetic import sub
from zgrad.ops.tensor.sorting import sort


def positive(input: Tensor) -> Tensor:
    """`+input`, which is `input` itself."""
    reject_bool("positive", checked_tensor("positive", input))
    return input


def rsub(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """`other - alpha * input`"""
    common_shape("rsub", array_of("rsub", input).shape, getattr(other, "shape", ()))
    return sub(other, input, alpha=alpha)


def msort(input: Tensor) -> Tensor:
    """The values, sorted along the first dimension."""
    return sort(checked_tensor("msort", input), 0).values


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`input`, with `source` written or added at `index`, which counts its elements row by row."""
    check_same_dtype("put", input, source)
    places = signed_positions("put", index, input.numel(), describe(input)).flatten()
    if len(places) != source.numel():
        raise IndexError(f"put: got {len(places)} indices for {describe(source)}")
    return input.flatten().index_put((places,), source.flatten(), accumulate).view(input.shape)
