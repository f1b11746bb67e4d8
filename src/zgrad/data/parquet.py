"""Rows from Parquet files, through pyarrow."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from zgrad.formats.extras import extra_library
from zgrad.formats.json_files import parse_json

T = TypeVar("T")

_ROWS_AT_ONCE = 256


def parquet_objects(path: Path) -> Iterator[dict[str, Any]]:
    """At least one, each from a column's name to its cell."""

    def objects(batch: Any) -> Any:
        # Python has no type for a time in nanoseconds.
        columns = [x.cast("string") if hasattr(x.type, "unit") else x for x in batch.columns]
        rows = batch.from_arrays(columns, batch.schema.names).to_pylist()
        for column, names in _class_names(batch.schema.metadata or {}).items():
            for row in (row for row in rows if isinstance(row.get(column), list)):
                row[column] = [names.get(x, x) if type(x) is int else x for x in row[column]]
        return rows

    return (row for rows in parquet_batches(path, lambda _: _ROWS_AT_ONCE, objects) for row in rows)


def _class_names(metadata: dict[bytes, bytes]) -> dict[str, dict[int, str]]:
    """Of the columns in which `datasets` has stored lists of tags or labels by their numbers."""
    try:
        features = parse_json(metadata[b"huggingface"])["info"]["features"]
        items = {k: x[0] if isinstance(x, list) else x.get("feature") for k, x in features.items()}
        return {k: dict(enumerate(x["names"])) for k, x in items.items() if x and "names" in x}
    except (LookupError, TypeError, AttributeError, ValueError):
        return {}


def parquet_batches(
    path: Path, rows: Callable[[int], int], convert: Callable[[Any], T]
) -> Iterator[T]:
    """Each of Arrow's batches, converted. `rows` gives their length from the number of columns."""
    arrow, parquet = (extra_library("parquet", name) for name in ("pyarrow", "pyarrow.parquet"))
    with path.open("rb") as file:  # given a name, pyarrow might take it for a server's
        try:
            table = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            if len(set(names := table.schema_arrow.names)) < len(names):
                raise ValueError("two of its columns have one name")
            if not table.metadata.num_rows:
                raise ValueError("it has no rows")
            yield from map(convert, table.iter_batches(rows(len(names)), use_threads=False))
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
