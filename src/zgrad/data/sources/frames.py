"""Arrays, data frames and Parquet files by column. Frames are known by what they can do."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import Batch, batch_rows, cells_of
from zgrad.data.parquet import parquet_batches


def has_names(data: Any) -> bool:
    """pandas numbers the columns of a frame that was made from an array."""
    if hasattr(data, "iloc") and data.ndim == 2:
        return not all(isinstance(name, int | np.integer) for name in data.columns)
    return _names(data) is not None


def _names(data: Any) -> Any:
    """Those of a mapping, a frame or a structured array; or else None."""
    if isinstance(data, Mapping):
        return list(data)
    return getattr(data, "columns", getattr(getattr(data, "dtype", None), "names", None))


def frame_batches(data: Any) -> Iterator[Batch]:
    names, columns = _columns(data)
    if len(lengths := set(map(len, columns))) > 1:
        raise ValueError(f"the columns have from {min(lengths)} to {max(lengths)} values")
    declared = [
        name
        for name, column in zip(names, columns, strict=True)
        if str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum"))
    ]
    count, step = max(lengths, default=0), batch_rows(len(names))
    for start in range(0, count, step):
        parts = (getattr(column, "iloc", column)[start : start + step] for column in columns)
        cells = [cells_of(_values(part)) for part in parts]
        numbers = np.arange(start, min(start + step, count)) + 1
        yield Batch(names, cells, numbers, numbers, "row", categorical=declared)


def parquet_table_batches(path: Path) -> Iterator[Batch]:
    before = 0
    for batches in parquet_batches(path, batch_rows, lambda x: [*frame_batches(x)]):
        for batch in batches:
            numbers = np.arange(before, before := before + len(batch.numbers)) + 1
            yield batch._replace(numbers=numbers, lines=numbers, place=f"{path}, row")


def _columns(data: Any) -> tuple[list[str], list[Any]]:
    if hasattr(data, "iloc") and data.ndim == 2:  # pandas
        names, columns = data.columns, [data.iloc[:, n] for n in range(data.shape[1])]
    elif hasattr(data, "column_names"):  # Arrow
        names, columns = data.column_names, data.columns
    elif (names := _names(data)) is not None:
        columns = [data[name] for name in names]
    else:
        columns = list(_matrix(data).T)
    if not has_names(data):
        names = [f"x{n}" for n in range(len(columns))]
    return list(map(str, names)), columns


def _matrix(data: Any) -> Array:
    if hasattr(data, "toarray"):
        raise TypeError("a table cannot be a sparse matrix; make it dense with toarray()")
    matrix = np.array(data, object) if isinstance(data, list | tuple) else np.asanyarray(data)
    if matrix.ndim != 2:
        raise ValueError(
            f"a table has rows of one length, and so 2 dimensions, got the shape {matrix.shape}."
            " Reshape your data with reshape(-1, 1) for one column, or reshape(1, -1) for one row"
        )
    return matrix.view(np.ndarray) if isinstance(matrix, np.matrix) else matrix


def _values(column: Any) -> Any:
    """An array where that loses nothing: missing values would make floats of long integers."""
    if isinstance(column, list | tuple | range):
        return column
    if isinstance(column, np.ma.MaskedArray):
        return column.tolist()
    values = np.asarray(column)
    declared = str(getattr(column, "dtype", None) or column.type).lower()
    if declared.startswith("dictionary") or (values.dtype.kind == "f" and "int64" in declared):
        return column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    return values
