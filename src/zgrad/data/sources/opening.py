"""Choosing the reader for a table's source."""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from zgrad.data.batches import Batch
from zgrad.data.copybooks.reader import Copybook, copybook_of, record_batches
from zgrad.data.json_rows import json_values
from zgrad.data.reading import Reading
from zgrad.data.rows import loose_name, plain_name
from zgrad.data.sources.delimited import delimited_batches
from zgrad.data.sources.frames import frame_batches, has_names, parquet_table_batches
from zgrad.data.sources.headers import without_totals
from zgrad.data.sources.objects import object_batches
from zgrad.data.sources.stored import UNNAMED, StoredCells
from zgrad.data.sources.workbooks import workbook_batches
from zgrad.data.spool import Spool
from zgrad.data.tables import READERS
from zgrad.data.text import codec_name, read_text, unpacked

_WORKBOOKS = (".xlsx", ".xlsm")


def files_of(data: Any) -> list[str]:
    """None for data that is in memory."""
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return list(map(os.fspath, items)) if are_paths else []


def read_cells(
    data: Any, reading: Reading, wanted: Collection[str], earlier: Copybook | None = None
) -> StoredCells:
    """The `wanted` names tell the header from titles, and one sheet from another.

    The `earlier` copybook applies to files that are no other kind of table.
    """
    if files := files_of(data):
        return _read_files(list(map(Path, files)), reading, wanted, earlier)
    for option in ("encoding", "copybook", "cobol", "sheet"):
        if getattr(reading, option) is not None:
            raise ValueError(f"{option} applies to files, and not to data in memory")
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        cells, batches = StoredCells("the data"), object_batches(enumerate(data, 1), "row")
    else:
        cells, batches = StoredCells("the data", has_names(data)), frame_batches(data)
    _add(cells, batches, "the data")
    return cells


def _read_files(
    paths: list[Path], reading: Reading, wanted: Collection[str], earlier: Copybook | None
) -> StoredCells:
    cells, names = StoredCells(str(paths[0])), []
    cells.copybook = copybook = copybook_of(reading, earlier)
    for path in paths:
        if reading.sheet is not None and path.suffix.lower() not in _WORKBOOKS:
            raise ValueError(f"--sheet applies to a workbook, which {path} is not")
        if copybook and (
            reading.copybook or reading.cobol or not _names_columns(path, reading, wanted)
        ):
            batches = record_batches(path, copybook)
        else:
            batches = _batches(path, reading, wanted)
        names.append(_add(cells, batches, str(path)))
    for path, own in zip(paths, names, strict=True):
        if differing := own ^ names[0]:
            raise ValueError(f"only one of {paths[0]} and {path} has {min(differing)!r}")
    return cells


def _add(cells: StoredCells, batches: Iterable[Batch], source: str) -> set[str]:
    before = len(cells)
    names = {name for batch in batches if len(batch.lines) for name in cells.add(batch)}
    if len(cells) == before:
        raise ValueError(f"{source} has no rows")
    return {name for name in names if not name.startswith(UNNAMED)}


def _names_columns(path: Path, reading: Reading, wanted: Collection[str]) -> bool:
    """Records have no header, and no ending that says what they are."""
    if unpacked(path).suffix.lower() in (*READERS, *_WORKBOOKS, ".parquet") or not path.is_file():
        return path.exists()
    with path.open("rb") as file:
        head = file.read(1 << 16)
    text = loose_name(
        head.decode(codec_name(reading.encoding or json.detect_encoding(head)), "replace")
    )
    return all(loose_name(name) in text for name in sorted(wanted, key=len)[-2:])


def _batches(path: Path, reading: Reading, wanted: Collection[str]) -> Iterator[Batch]:
    ending = unpacked(path).suffix.lower()
    if ending in _WORKBOOKS:
        return without_totals(workbook_batches(path, reading.sheet, wanted))
    if ending == ".parquet":
        return parquet_table_batches(path)
    text = read_text(path, reading.encoding, Spool(), has_rows=True)
    if text.is_blank():
        raise ValueError(f"{path} is empty")
    if re.match(r"\s*(\[\s*)?\{", next(text.pieces())) or "json" in ending:
        values = json_values(text, [{plain_name(name)} for name in wanted])
        return object_batches(((line, value) for line, _, value in values), f"{path}, line")
    return without_totals(delimited_batches(text, wanted))
