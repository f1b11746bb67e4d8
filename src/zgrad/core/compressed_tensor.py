"""A frozen matrix that stays compressed. Linear layers and embeddings read it as it is."""

from dataclasses import replace
from math import prod
from typing import Any, NoReturn

from zgrad.backends import dtypes
from zgrad.backends.callers import calling_op
from zgrad.backends.compressed import CompressedMatrix
from zgrad.backends.dtypes import DType
from zgrad.backends.int8_matrix import FrozenMatrix
from zgrad.backends.storage import Array, broadcast_view, empty
from zgrad.core.pickling import Memo, attributes_of, unpickled
from zgrad.core.tensor import Size, Tensor, describe, wrap


class CompressedTensor(Tensor):
    """It stands for float32 values, but any op that needs their array refuses it."""

    _internals = ("_matrix",)
    is_compressed = True

    def __init__(self, matrix: FrozenMatrix) -> None:
        self._matrix = matrix
        self._node = self._grad = self._view = None

    def _refusal(self, op: str, what: str) -> RuntimeError:
        return RuntimeError(
            f"{op}: a weight of shape {list(self.shape)} is compressed to {self._matrix.format},"
            f" and cannot be {what}; load the model without a base_dtype"
        )

    @property
    def _array(self) -> NoReturn:
        what = "changed, nor read except by linear, embedding and expanded()"
        raise self._refusal(calling_op("tensor"), what)

    @_array.setter
    def _array(self, _: Array) -> NoReturn:
        raise self._refusal(calling_op("data"), "replaced")

    @property
    def _meta(self) -> Array:
        return broadcast_view(empty((), dtypes.float32._numpy), self._matrix.shape)

    @property
    def _version(self) -> int:
        return 0

    @property
    def shape(self) -> Size:
        return Size(self._matrix.shape)

    @property
    def dtype(self) -> DType:
        return dtypes.float32

    @property
    def ndim(self) -> int:
        return 2

    @property
    def nbytes(self) -> int:
        """What it takes in memory."""
        return self._matrix.nbytes

    def dim(self) -> int:
        return 2

    def numel(self) -> int:
        return prod(self._matrix.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def is_complex(self) -> bool:
        return False

    def __len__(self) -> int:
        return len(self._matrix)

    def t(self) -> Tensor:
        return CompressedTensor(self._matrix.T)

    def detach(self) -> Tensor:
        return CompressedTensor(self._matrix)

    def view(self, *shape: Any, **keywords: Any) -> Tensor:
        """Only the view that changes nothing, which `create_graph` takes of a fused op's inputs."""
        return self.detach() if shape == (self.shape,) else super().view(*shape, **keywords)

    def expanded(self) -> Tensor:
        """The values, as a new float32 tensor."""
        return wrap(self._matrix.expanded())

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        if requires_grad:
            raise self._refusal("requires_grad_", "trained")
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._matrix), attributes_of(self) or None

    def _copy_values(self, _memo: Memo) -> Tensor:
        return type(self)(self._matrix)  # which nothing can change

    def __repr__(self) -> str:
        return f"<{describe(self)}, compressed to {self._matrix.format}>"


def _rebuild(cls: type[CompressedTensor], matrix: CompressedMatrix) -> Tensor:
    scales = None if matrix.scales is None else unpickled(matrix.scales)
    return cls(replace(matrix, codes=unpickled(matrix.codes), scales=scales))


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself, or its values if it is compressed."""
    return tensor.expanded() if isinstance(tensor, CompressedTensor) else tensor
