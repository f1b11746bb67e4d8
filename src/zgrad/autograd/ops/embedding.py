"""Turning indices into vectors."""

from zgrad.autograd.ops.checks import array_of, whole_number
from zgrad.autograd.ops.creation import arange
from zgrad.autograd.ops.selection import checked_positions
from zgrad.autograd.tape import record
from zgrad.autograd.tensor import Tensor, describe
from zgrad.backends import kernels

_NO_PADDING = -1


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Rows of `weight`: (...), (count, width) -> (..., width). `padding_idx` is not trained."""
    if array_of("embedding", weight).ndim != 2:
        raise RuntimeError(f"embedding: the weight must be a matrix, got {describe(weight)}")
    count = len(weight)
    ids = checked_positions("embedding", input, count, f"{count} embeddings")
    padding = _NO_PADDING if padding_idx is None else wrap_padding("embedding", padding_idx, count)
    rows = kernels.embedding(weight._array, ids._array)
    return record("embedding", rows, _embedding_backward, weight, ids, count, padding)


def wrap_padding(op: str, padding_idx: int, count: int) -> int:
    if not -count <= whole_number(op, "padding_idx", padding_idx) < count:
        raise IndexError(f"{op}: padding_idx {padding_idx} is out of bounds for {count} embeddings")
    return padding_idx % count


def _embedding_backward(grad: Tensor, ids: Tensor, count: int, padding: int) -> Tensor:
    total = kernels.embedding_backward(grad._array, ids._array, count, padding)
    return record("embedding_backward", total, _embedding_double_backward, grad, ids, padding)


def _embedding_double_backward(grad: Tensor, ids: Tensor, padding: int) -> Tensor:
    return embedding(ids, grad).masked_fill((ids == padding).unsqueeze(-1), 0)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """(...) -> (..., num_classes) of int64. By default, the largest index sets the size."""
    array = array_of("one_hot", tensor)
    if num_classes == -1:
        if not array.size:
            raise RuntimeError("one_hot: an empty tensor needs num_classes")
        num_classes = int(tensor.max()) + 1
    ids = checked_positions("one_hot", tensor, num_classes, f"{num_classes} classes")
    return (ids.unsqueeze(-1) == arange(num_classes)).long()
