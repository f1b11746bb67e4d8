"""The records of users' data, kept on disk."""

import itertools
import json
import marshal
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.backends.storage import Array
from zgrad.data import tables
from zgrad.data.chat_layouts import CHAT, COMPLETION, TEXT
from zgrad.data.conll_rows import conll_rows, is_conll
from zgrad.data.copybooks.reader import Copybook, record_rows
from zgrad.data.delimited_rows import delimited_rows
from zgrad.data.json_rows import row_of
from zgrad.data.layouts import RowReader, Values
from zgrad.data.parquet import parquet_objects
from zgrad.data.rows import Row
from zgrad.data.spool import Spool, SpooledNumbers
from zgrad.data.text import StoredText, read_text, unpacked

PathName = str | os.PathLike[str]
Data = PathName | Iterable[PathName] | Iterable[Mapping[str, Any]]  # a path, several, or rows

_USUAL_COLUMNS = RowReader([CHAT, COMPLETION, TEXT], {}).wanted


class Record(NamedTuple):
    place: str  # the file and the line, for messages
    values: Values
    file: str = ""
    number: int = 0  # of the row in its file
    document: StoredText | None = None  # a whole file of plain text: cut up, and not cut short


class Records:
    """A list of records that holds none of them: it fetches each by its number."""

    def __init__(self, count: int, fetch: Callable[[int], Record]) -> None:
        self._count, self._fetch = count, fetch

    @classmethod
    def spooled(cls, records: Iterable[Record]) -> "Records":
        """Kept on disk, as a document's text is already."""
        spool, ends, documents = Spool(), SpooledNumbers("q", [0]), {}
        for number, record in enumerate(records):
            if record.document:
                documents[number] = record
            else:
                cells: Any = record[:-1]
                spool.append(marshal.dumps(cells))
            ends.extend([len(spool)])
        offset = ends.values().item

        def fetch(number: int) -> Record:
            stored = spool.read(offset(number), offset(number + 1))
            return Record(*marshal.loads(stored)) if stored else documents[number]

        return cls(len(ends) - 1, fetch)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> Record:
        return self._fetch(range(self._count)[number])

    def __iter__(self) -> Iterator[Record]:
        return map(self._fetch, range(self._count))

    def has_several_files(self) -> bool:
        return any(a.file != b.file for a, b in itertools.pairwise(self))

    def chosen(self, numbers: Array) -> "Records":
        return Records(len(numbers), lambda n: self._fetch(numbers.item(n)))

    def __add__(self, other: "Records") -> "Records":
        count = self._count
        return Records(
            count + len(other), lambda n: self._fetch(n) if n < count else other._fetch(n - count)
        )


def files_and_rows(data: Data | None) -> tuple[list[str], list[Mapping[str, Any]]]:
    """One of the two is empty, and both are for None."""
    items = [] if data is None else [data] if isinstance(data, str | os.PathLike) else list(data)
    files = [os.fspath(item) for item in items if isinstance(item, str | os.PathLike)]
    rows = [item for item in items if isinstance(item, Mapping)]
    if hasattr(data, "keys") or len(items) not in (len(files), len(rows)):
        raise TypeError(
            f"data must be a path, or a sequence of paths or of dicts, got {data!r:.60}; a data"
            ' frame gives dicts by to_dict("records")'
        )
    if data is not None and not items:
        raise ValueError("data is empty")
    return files, rows


def given_records(rows: Iterable[Mapping[str, Any]], reader: RowReader) -> Records:
    """Of rows in memory, whose values may be NumPy's."""
    return Records.spooled(_records(_object_rows(rows), reader))


def _object_rows(objects: Iterable[Mapping[str, Any]], where: str = "") -> Iterator[Row]:
    """Their cells become what JSON would give."""

    def plain(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        if str(value) in ("NaT", "<NA>"):  # pandas' missing values
            return None
        if isinstance(value, bytes | bytearray) or str(value) == repr(value):
            return {"Python's": type(value).__name__}  # which is refused if it is used as text
        return str(value)

    for number, each in enumerate(objects, 1):
        cells = json.loads(json.dumps(dict(each), default=plain))
        yield row_of(cells, f"{where}row {number}", number)


def read_records(
    files: Sequence[Path],
    encoding: str | None,
    reader: RowReader,
    most: int | None = None,
    copybook: Copybook | None = None,
) -> Records:
    """All of them, or the first `most`."""
    documents = Spool()  # one for all, since there may be more files than can be open at once

    def read(path: Path) -> Iterable[Record]:
        if copybook:
            return _records(record_rows(path, copybook), reader, str(path))
        if path.suffix.lower() == ".parquet":
            return _records(_object_rows(parquet_objects(path), f"{path}, "), reader, str(path))
        read_rows = tables.READERS.get(unpacked(path).suffix.lower())
        text = read_text(path, encoding, Spool() if read_rows else documents, bool(read_rows))
        known = [*reader.wanted, *_USUAL_COLUMNS]
        if not read_rows and (read_rows := tables.reader_by_content(text, known)):
            text = read_text(path, encoding, Spool(), has_rows=True) if path.is_file() else text
        if read_rows in (None, delimited_rows) and is_conll(text, reader.wanted):
            read_rows = conll_rows
        if read_rows is delimited_rows:
            read_rows = partial(delimited_rows, strict=reader.strict)
        if read_rows:
            return _records(tables.read_rows(text, read_rows, reader.wanted), reader, str(path))
        if not reader.takes_plain_text:
            endings = ", ".join([*tables.READERS, ".parquet"])
            raise ValueError(
                f"{path} has no columns; a table's name ends in {endings}, and this one needs"
                f" {' and '.join(map(repr, sorted(reader.wanted[0])))}"
            )
        return [Record(str(path), {}, document=text)]

    return Records.spooled(itertools.islice((x for path in files for x in read(path)), most))


def _records(rows: Iterable[Row], reader: RowReader, file: str = "") -> Iterator[Record]:
    for count, row in enumerate(rows):
        try:
            values = reader.values(row, is_first=not count)
        except ValueError as error:
            raise ValueError(f"{row.place}: {error}") from None
        yield Record(row.place, values, file, row.number)


def by_line(records: Iterable[Record]) -> Records:
    """A record for each line of a document, up to its last text. Others stay as they are."""
    return Records.spooled(
        line
        for record in records
        for line in (_lines(record.document) if record.document else [record])
    )


def _lines(document: StoredText) -> Iterator[Record]:
    last = max((number for number, line in enumerate(document.lines(), 1) if line), default=0)
    if not last:
        raise ValueError(f"{document.path} is empty")
    for number, line in zip(range(1, last + 1), document.lines(), strict=False):
        yield Record(f"{document.path}, line {number}", {"text": line}, str(document.path), number)
