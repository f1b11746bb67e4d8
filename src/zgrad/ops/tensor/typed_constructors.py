"""PyTorch's typed constructors, such as `FloatTensor`, and its questions about a tensor's type."""

from typing import Any

from zgrad.backends import dtypes
from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Size, Tensor
from zgrad.ops import casts
from zgrad.ops.checks import check_dtype, checked_tensor
from zgrad.ops.tensor import creation


class TensorType:
    """Makes tensors of one dtype, from data or else uninitialised in the given sizes.

    `isinstance` and `Tensor.type` take it too.
    """

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def __call__(self, *args: Any) -> Tensor:
        if len(args) == 1 and not isinstance(args[0], int | Size):
            return creation.tensor(args[0], dtype=self.dtype)
        return creation.empty(*(args or (0,)), dtype=self.dtype)

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is self.dtype

    def __repr__(self) -> str:
        return f"<tensor type of {self.dtype}>"


BoolTensor = TensorType(dtypes.bool_)
ByteTensor = TensorType(dtypes.uint8)
IntTensor = TensorType(dtypes.int32)
LongTensor = TensorType(dtypes.int64)
HalfTensor = TensorType(dtypes.float16)
FloatTensor = TensorType(dtypes.float32)
DoubleTensor = TensorType(dtypes.float64)


def construct(self: Tensor, *args: Any) -> None:
    """`Tensor(data)` copies data as the default float; `Tensor(2, 3)` is uninitialised."""
    self._array = TensorType(dtypes.get_default_dtype())(*args)._array
    self._node = self._grad = self._view = None


def with_type(self: Tensor, dtype: DType | TensorType) -> Tensor:
    """This tensor in another dtype."""
    chosen = dtype.dtype if isinstance(dtype, TensorType) else check_dtype("type", dtype)
    return casts.cast(self, chosen)


def new(self: Tensor, *args: Any) -> Tensor:
    """A tensor of this one's dtype, from data or else uninitialised in the given sizes."""
    return TensorType(self.dtype)(*args)


def numel(input: Tensor) -> int:
    """How many elements a tensor has."""
    return checked_tensor("numel", input).numel()


def is_floating_point(input: Tensor) -> bool:
    """Whether a tensor holds real floating-point numbers."""
    return checked_tensor("is_floating_point", input).is_floating_point()
