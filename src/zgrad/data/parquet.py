"""Rows from Parquet files, through pyarrow."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zgrad.formats.extras import extra_library

_ROWS_AT_ONCE = 256


def parquet_objects(path: Path) -> Iterator[dict[str, Any]]:
    """At least one, each from a column's name to its cell."""
    arrow, parquet = (extra_library("parquet", name) for name in ("pyarrow", "pyarrow.parquet"))
    with path.open("rb") as file:  # given a name, pyarrow might take it for a server's
        try:
            table = parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
            if len(set(names := table.schema_arrow.names)) < len(names):
                raise ValueError("two of its columns have one name")
            if not table.metadata.num_rows:
                raise ValueError("it has no rows")
            for batch in table.iter_batches(_ROWS_AT_ONCE, use_threads=False):
                # Python has no type for a time in nanoseconds.
                columns = [
                    x.cast("string") if hasattr(x.type, "unit") else x for x in batch.columns
                ]
                yield from arrow.RecordBatch.from_arrays(columns, names).to_pylist()
        except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
