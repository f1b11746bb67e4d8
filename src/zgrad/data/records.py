"""What a row of training data means: a text, a prompt and its completion, a chat, or a label."""

import marshal
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.data import tables
from zgrad.data.cells import read_cell
from zgrad.data.rows import Row, plain_name
from zgrad.data.spool import Spool, SpooledNumbers
from zgrad.data.text import StoredText, read_text

Layout = tuple[str, ...]  # the roles of the columns that a row needs
CHAT, PAIR, TEXT, LABELLED = ("messages",), ("prompt", "completion"), ("text",), ("text", "label")
ROLES = ("text", "label", "prompt", "completion", "messages")
_JSON_ROW = r'\s*\[?\{[^\n]*"(text|prompt|messages)"\s*:'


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

    def __add__(self, other: "Records") -> "Records":
        count = self._count
        return Records(
            count + len(other), lambda n: self._fetch(n) if n < count else other._fetch(n - count)
        )


def read_records(
    files: Sequence[Path],
    encoding: str | None,
    layouts: Sequence[Layout],
    columns: Mapping[str, str],
) -> Records:
    """Each file takes the first of `layouts` that fits it. `columns` renames some of the roles."""
    usable = [layout for layout in layouts if columns.keys() <= set(layout)]
    if not usable:
        flags = " with ".join(f"--{role}-column" for role in columns)
        kinds = ", or ".join(" and ".join(layout) for layout in layouts)
        raise ValueError(f"{flags} does not apply; the data for this model must have {kinds}")
    documents = Spool()  # one for all, since there may be more files than can be open at once

    def read(path: Path) -> Iterable[Record]:
        if path.suffix.lower() in tables.SUFFIXES:
            return _table_records(path, encoding, usable, columns)
        document = read_text(path, encoding, documents)
        if columns or TEXT not in usable:
            raise ValueError(
                f"{path} has no columns; a table's name ends in {', '.join(tables.SUFFIXES)}"
            )
        _check_plain(document)
        return [Record(str(path), TEXT, document=document)]

    return Records.spooled(record for path in files for record in read(path))


def _check_plain(document: StoredText) -> None:
    """A table may have been saved under another name, as a spreadsheet's "Unicode text" is."""
    path, head = document.path, next(document.pieces(), "")[:10_000]
    if re.match(_JSON_ROW, head):
        raise ValueError(f"{path} looks like JSON Lines; give it a name that ends in .jsonl")
    names = {plain_name(cell.strip('"')) for cell in re.split("[\t,;]", head.partition("\n")[0])}
    if len(names) > 1 and names & set(ROLES):
        warnings.warn(
            f"{path} is read as plain text, though line 1 looks like a header; a table's name ends"
            " in .csv or .tsv",
            stacklevel=2,
        )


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
        yield Record(f"{document.path}, line {number}", TEXT, line)


def _table_records(
    path: Path, encoding: str | None, layouts: Sequence[Layout], columns: Mapping[str, str]
) -> Iterator[Record]:
    names = [tuple(columns.get(role, role) for role in layout) for layout in layouts]
    choice, rows = tables.read_table(path, encoding, names)
    layout = layouts[choice]
    for number, row in enumerate(rows):
        if not number and layout == TEXT and len(layouts) > 1 and "label" in row.cells:
            raise ValueError(
                f"{path} has labels, but the model generates text; choose an encoder such as BERT,"
                " or give --prompt-column text --completion-column label, or --text-column text"
            )
        yield _record(row, layout, names[choice])


def _record(row: Row, layout: Layout, names: Sequence[str]) -> Record:
    columns = dict(zip(layout, names, strict=True))
    if layout in (CHAT, PAIR):
        columns |= {name: name for name in ("system", "tools") if row.cells.get(name)}
    values: dict[str, Any] = {}
    for role, name in columns.items():
        try:
            values[role] = read_cell(role, row.cells[plain_name(name)])
        except ValueError as error:
            raise ValueError(f"{row.place}: {name!r} {error}") from None
    return Record(row.place, layout, **values)
