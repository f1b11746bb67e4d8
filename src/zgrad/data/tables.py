"""Rows from JSON Lines, JSON, CSV and TSV files, as people save them, one at a time."""

import itertools
import re
from collections.abc import Callable, Iterator

from zgrad.data.conll_rows import conll_rows
from zgrad.data.delimited_rows import delimited_rows
from zgrad.data.json_rows import json_rows
from zgrad.data.rows import Row, Wanted, plain_name
from zgrad.data.text import StoredText

Reader = Callable[[StoredText, Wanted], Iterator[Row]]

READERS: dict[str, Reader] = {
    ".jsonl": json_rows,
    ".ndjson": json_rows,
    ".json": json_rows,
    ".csv": delimited_rows,
    ".tsv": delimited_rows,
    **dict.fromkeys((".conll", ".iob", ".iob2", ".bio"), conll_rows),
}


def reader_by_content(text: StoredText, known: Wanted) -> Reader | None:
    """A table may be saved under another name, as a spreadsheet's "Unicode text" is."""
    head = next(text.pieces(), "")
    keys = set(map(plain_name, re.findall(r'"([^"\n]{1,50})"\s*:', head)))
    if re.match(r'\s*(\[\s*)?\{\s*"', head) and any(names & keys for names in known):
        return json_rows
    header = re.split(r"[\t;|]|,(?! )", head.partition("\n")[0])
    cells = {plain_name(cell.strip('"')) for cell in header}
    return delimited_rows if len(cells) > 1 and any(names <= cells for names in known) else None


def read_rows(text: StoredText, reader: Reader, wanted: Wanted) -> Iterator[Row]:
    """At least one."""
    if text.is_blank():
        raise ValueError(f"{text.path} is empty")
    rows = reader(text, wanted)
    if (first := next(rows, None)) is None:
        raise ValueError(f"{text.path} has no rows")
    return itertools.chain([first], rows)
