"""Picking a table's rows, and adding rows into a table. Each is the other's gradient."""

from zgrad.backends import kernels
from zgrad.core.tape import record
from zgrad.core.tensor import Tensor

NO_PADDING = -1


def pick_rows(table: Tensor, ids: Tensor) -> Tensor:
    """(count, width), (...) -> (..., width), by int64 ids that have been checked."""
    rows = kernels.embedding(table._array, ids._array)
    return record("embedding", rows, add_rows, table, ids, len(table))


def add_rows(rows: Tensor, ids: Tensor, count: int, padding: int = NO_PADDING) -> Tensor:
    """(..., width), (...) -> (count, width), of which row `padding` stays zero."""
    total = kernels.embedding_backward(rows._array, ids._array, count, padding)
    return record("embedding_backward", total, _add_rows_backward, rows, ids, padding)


def _add_rows_backward(grad: Tensor, ids: Tensor, padding: int) -> Tensor:
    rows = pick_rows(grad, ids)
    return rows if padding == NO_PADDING else rows.masked_fill((ids == padding).unsqueeze(-1), 0)
