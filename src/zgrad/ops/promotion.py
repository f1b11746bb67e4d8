"""Bringing operands to one dtype, by PyTorch's rules."""

import math
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.backends.storage import adopt
from zgrad.core.tensor import Tensor, describe, wrap
from zgrad.ops.casts import cast
from zgrad.ops.checks import array_of
from zgrad.ops.shapes import common_shape

T = typing.TypeVar("T")
Operand = Tensor | float
_OPERANDS = (Tensor, float, int, complex, np.number, np.bool_)


def is_operand(value: object) -> bool:
    return isinstance(value, _OPERANDS)


def checked_operand(op: str, value: Any) -> Operand:
    if not is_operand(value):
        raise TypeError(f"{op}: expected a tensor or a number, got {type(value).__name__}")
    result: Operand = value.item() if isinstance(value, np.generic) else value
    return result


def check_operands(op: str, *values: Any) -> list[Operand]:
    """Each must be a tensor or a number, and the tensors must broadcast."""
    operands = [checked_operand(op, value) for value in values]
    common_shape(op, *(x._array.shape for x in operands if isinstance(x, Tensor)))
    return operands


def common_dtype(*operands: Operand) -> DType:
    """Tensors with dimensions outrank 0-d tensors, which outrank numbers.

    A lower rank matters only if its kind (boolean, integer, float, complex) is higher.
    """
    by_rank: dict[int, DType] = {}
    for operand in operands:
        if isinstance(operand, Tensor):
            rank, dtype = (0 if operand.ndim else 1), operand.dtype
        else:
            rank, dtype = 2, dtypes.of_number(operand)
        by_rank[rank] = dtypes.promote_types(by_rank.get(rank, dtype), dtype)
    result, *lower = (by_rank[rank] for rank in sorted(by_rank))
    for dtype in lower:
        if dtypes.can_cast(dtype, result):
            continue
        if dtype.is_complex:
            result = result.to_complex() if result.is_floating_point else dtype
        else:
            result = dtypes.promote_types(result, dtype)
    return result


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of an arithmetic op on two tensors or numbers."""
    return common_dtype(*(checked_operand("result_type", x) for x in (tensor1, tensor2)))


def constant(op: str, number: float, dtype: DType) -> Tensor:
    """A number as a 0-d tensor. An integer wraps around, as it does in PyTorch's arithmetic."""
    if not dtype._has_gradients and not -(2**63) <= number < 2 ** (63 + (dtype is dtypes.uint64)):
        raise RuntimeError(f"{op}: {number} does not fit in {dtype}")
    exact = np.float64 if dtype.is_floating_point else np.complex128 if dtype.is_complex else None
    return cast(wrap(adopt(np.array(number, exact))), dtype)


def are_floats_alike(a: object, b: object) -> bool:
    """Whether both are tensors of one floating-point dtype, which few ops need to check further."""
    if not (isinstance(a, Tensor) and isinstance(b, Tensor)):
        return False
    dtype = a._array.dtype
    return dtype is b._array.dtype and dtype.kind == "f"


def promote(op: str, a: Operand, b: Operand, *, to_float: bool = False) -> tuple[Any, Any]:
    """Two operands that broadcast, in their common dtype.

    A number beside a floating-point tensor stays a Python float, which kernels take as it is.
    """
    if isinstance(a, Tensor) and (own := a._array.dtype).kind in "fV":  # the usual cases, quickly
        if isinstance(b, Tensor) and b._array.dtype is own:
            if a._array.shape != b._array.shape:
                common_shape(op, a._array.shape, b._array.shape)
            return a, b
        if type(b) is float or type(b) is int:
            return a, float(b)

    operands = check_operands(op, a, b)
    has_tensor = any(isinstance(x, Tensor) for x in operands)
    dtype = common_dtype(*operands)
    if to_float and not dtype._has_gradients:
        dtype = dtypes.get_default_dtype()

    def convert(x: Operand) -> Operand:
        if isinstance(x, Tensor):
            return cast(x, dtype)
        return float(x) if has_tensor and dtype.is_floating_point else constant(op, x, dtype)

    return convert(operands[0]), convert(operands[1])


def promote_to_tensors(op: str, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """Like `promote`, but a number is rounded to the common dtype too."""
    a, b = promote(op, a, b)
    dtype = common_dtype(a, b)
    first, second = (x if isinstance(x, Tensor) else constant(op, x, dtype) for x in (a, b))
    return first, second


def promote_by_value(op: str, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """Like `promote_to_tensors`, but wide enough that an integer does not wrap around."""
    for tensor, number in ((a, b), (b, a)):
        if isinstance(tensor, Tensor) and is_beyond(tensor.dtype, number):
            wide = cast(tensor, dtypes.float64 if tensor.dtype is dtypes.uint64 else dtypes.int64)
            a, b = (wide, b) if tensor is a else (a, wide)
    return promote_to_tensors(op, a, b)


def is_beyond(dtype: DType, number: object) -> bool:
    """Whether it is an integer that an integer dtype cannot hold."""
    if dtype._numpy.kind not in "iu" or not isinstance(number, int | np.integer):
        return False
    return not dtypes.iinfo(dtype).min <= int(number) <= dtypes.iinfo(dtype).max


def as_floating(op: str, input: Tensor) -> Tensor:
    """Integers and booleans become the default float."""
    if array_of(op, input).dtype.kind in "bui":
        return cast(input, dtypes.get_default_dtype())
    return input


def widened(value: T) -> T:
    """A half-precision tensor in float32, for steps towards a result. Anything else stays."""
    if isinstance(value, Tensor) and value.dtype in dtypes.HALVES:
        return typing.cast(T, value.float())
    return value


def excess(x: Tensor, dims: tuple[int, ...], power: float) -> "Tensor | int":
    """What brings `x` along `dims` down to that power of its dtype's limit: usually exactly 1."""
    if not x.numel():
        return 1
    limit = float(np.finfo(x._array.dtype).max)
    bound: float = 2.0 ** round(power * math.log2(limit))
    return x.detach().abs().amax(dims, keepdim=True).clamp(bound, limit) / bound


def rounded_once(formula: Callable[..., Tensor], *operands: Operand) -> Tensor:
    """`formula(*operands)`. For half precision its steps run in float32, where none overflows."""
    has_half = any(isinstance(x, Tensor) and x.dtype in dtypes.HALVES for x in operands)
    if not has_half or (dtype := common_dtype(*operands)) not in dtypes.HALVES:
        return formula(*operands)
    wide = (cast(x, dtypes.float32) if isinstance(x, Tensor) else x for x in operands)
    return cast(formula(*wide), dtype)


def sparse_among(a: object, b: object) -> Any:
    """Whichever operand is a sparse tensor, which then does the op itself; or else None."""
    return a if getattr(a, "is_sparse", False) else b if getattr(b, "is_sparse", False) else None


def raw(operand: Operand) -> Any:
    """What a kernel takes: a tensor's array, or the number itself."""
    return operand._array if isinstance(operand, Tensor) else operand


def reject_bool(op: str, operand: Operand) -> None:
    if isinstance(operand, Tensor) and operand._array.dtype.kind == "b":
        raise RuntimeError(f"{op}: not defined for bool tensors; use a logical op, or cast first")


def integer_operands(op: str, input: Operand, other: Operand) -> tuple[Tensor, Tensor]:
    a, b = promote_to_tensors(op, input, other)
    if a._array.dtype.kind not in "ui":
        raise RuntimeError(f"{op}: expected integers, got {describe(a)} and {describe(b)}")
    return a, b
