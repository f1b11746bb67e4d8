"""The records of users' files, kept on disk."""

import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.backends.storage import Array
from zgrad.data import tables
from zgrad.data.layouts import CHAT, LABELLED, PAIR, TEXT, Layout, RowReader
from zgrad.data.spool import Spool, SpooledNumbers
from zgrad.data.text import StoredText, read_text

__all__ = ["CHAT", "LABELLED", "PAIR", "TEXT", "Record", "Records", "by_line", "read_records"]

_USUAL_COLUMNS = RowReader([CHAT, PAIR, TEXT], {}).wanted


class Record(NamedTuple):
    place: str  # the file and the line, for messages
    layout: Layout
    text: str = ""
    label: str = ""
    prompt: str = ""
    completion: str = ""
    messages: Sequence[dict[str, Any]] = ()
    system: str = ""
    tools: list[Any] | None = None
    text_pair: str = ""
    template_options: dict[str, Any] | None = None
    split: str = ""  # that the row names for itself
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

    def chosen(self, numbers: Array) -> "Records":
        return Records(len(numbers), lambda n: self._fetch(numbers.item(n)))

    def __add__(self, other: "Records") -> "Records":
        count = self._count
        return Records(
            count + len(other), lambda n: self._fetch(n) if n < count else other._fetch(n - count)
        )


def read_records(files: Sequence[Path], encoding: str | None, reader: RowReader) -> Records:
    documents = Spool()  # one for all, since there may be more files than can be open at once

    def read(path: Path) -> Iterator[Record]:
        table_reader = tables.READERS.get(path.suffix.lower())
        spool = Spool() if table_reader else documents
        text = read_text(path, encoding, spool, has_rows=table_reader is not None)
        known = [*reader.wanted, *_USUAL_COLUMNS]
        if not table_reader and (table_reader := tables.reader_by_content(text, known)):
            text = read_text(path, encoding, Spool(), has_rows=True) if path.is_file() else text
        if table_reader:
            for number, row in enumerate(tables.read_rows(text, table_reader, reader.wanted)):
                try:
                    fields = reader.fields(row, is_first=not number)
                except ValueError as error:
                    raise ValueError(f"{row.place}: {error}") from None
                yield Record(row.place, **fields, file=str(path), number=row.number)
        elif reader.takes_plain_text:
            yield Record(str(path), TEXT, document=text)
        else:
            endings = ", ".join(tables.READERS)
            raise ValueError(f"{path} has no columns; a table's name ends in {endings}")

    return Records.spooled(record for path in files for record in read(path))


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
        yield Record(
            f"{document.path}, line {number}", TEXT, line, file=str(document.path), number=number
        )
