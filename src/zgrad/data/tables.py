"""Rows from JSON Lines, JSON, CSV and TSV files, as people save them, one at a time."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zgrad.data.delimited_rows import delimited_rows
from zgrad.data.json_rows import json_rows
from zgrad.data.rows import Row, plain_name, unknown_columns
from zgrad.data.spool import Spool
from zgrad.data.text import read_text

_READERS = {
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
}
SUFFIXES = tuple(_READERS)

Columns = tuple[str, ...]


def read_table(
    path: Path, encoding: str | None, choices: Sequence[Columns]
) -> tuple[int, Iterator[Row]]:
    """Which of `choices` is the first whose columns the file has, and its rows, which have them."""
    text = read_text(path, encoding, Spool(), has_rows=True)
    if text.is_blank():
        raise ValueError(f"{path} is empty")
    wanted = [{plain_name(name) for name in columns} for columns in choices]
    rows = _READERS[path.suffix.lower()](text, wanted)
    if (first := next(rows, None)) is None:
        raise ValueError(f"{path} has no rows")
    for choice, names in enumerate(wanted):
        if names <= first.cells.keys():
            return choice, _having(names, itertools.chain([first], rows))
    raise ValueError(f"{first.place}: {unknown_columns(wanted, list(first.cells))}")


def _having(names: set[str], rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if not names <= row.cells.keys():
            raise ValueError(f"{row.place}: the row has no {min(names - row.cells.keys())!r}")
        yield row
