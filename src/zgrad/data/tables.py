"""Rows from JSON Lines, JSON, CSV and TSV files, as people save them."""

import csv
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zgrad.data.text import read_text

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv")
MOST_TITLE_ROWS = 20  # above a header
MOST_CELL_CHARACTERS = 1 << 24

Columns = tuple[str, ...]


class Row(NamedTuple):
    place: str  # the file and the line, for messages
    cells: dict[str, Any]  # by `plain_name`


def plain_name(name: str) -> str:
    """A column's or a label's name, without regard to case, spacing or how a letter is encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def read_table(
    path: Path, encoding: str | None, choices: Sequence[Columns]
) -> tuple[int, list[Row]]:
    """Which of `choices` is the first whose columns the file has, and its rows, which have them."""
    text, suffix = read_text(path, encoding, has_rows=True), path.suffix.lower()
    if not text.strip():
        raise ValueError(f"{path} is empty")
    wanted = [{plain_name(name) for name in columns} for columns in choices]
    rows = list((_json_rows if suffix in JSON_SUFFIXES else _delimited_rows)(path, text, wanted))
    if not rows:
        raise ValueError(f"{path} has no rows")
    choice = next((i for i, names in enumerate(wanted) if names <= rows[0].cells.keys()), None)
    if choice is None:
        raise _unknown_columns(rows[0].place, wanted, list(rows[0].cells))
    for row in rows:
        for name in sorted(wanted[choice] - row.cells.keys()):
            raise ValueError(f"{row.place}: the row has no {name!r}")
    return choice, rows


def _unknown_columns(place: str, wanted: Sequence[set[str]], found: Sequence[str]) -> ValueError:
    expected = ", or ".join(" and ".join(map(repr, sorted(names))) for names in wanted)
    shown = ", ".join(repr(name[:30]) for name in found[:12]) or "none"
    return ValueError(
        f"{place}: expected the columns {expected}, but found {shown}; name others with flags such"
        " as --text-column"
    )


def _json_rows(path: Path, text: str, wanted: Sequence[set[str]]) -> Iterator[Row]:
    values = list(_json_values(path, text))
    rows = [(f"{path}, line {line}", value) for line, value in values]
    if len(values) == 1 and (listed := _listed_rows(values[0][1], wanted)) is not None:
        rows = [(f"{path}, row {number}", value) for number, value in enumerate(listed, 1)]
    for place, value in rows:
        if not isinstance(value, dict):
            raise ValueError(f"{place}: a row must be a JSON object, not {json.dumps(value)[:30]}")
        cells = {plain_name(name): cell for name, cell in value.items()}
        if len(cells) < len(value):
            raise ValueError(f"{place}: two of its names differ only in case or spacing")
        yield Row(place, cells)


def _listed_rows(value: Any, wanted: Sequence[set[str]]) -> list[Any] | None:
    """The rows of a file that is one list, or that wraps one as in {"data": [...]}."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    lists = [x for x in value.values() if isinstance(x, list) and x and isinstance(x[0], dict)]
    is_row = any(names <= set(map(plain_name, value)) for names in wanted)
    return lists[0] if len(lists) == 1 and not is_row else None


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each value and its first line, whether they come a line each or spread over several."""
    decoder, filled = json.JSONDecoder(), re.compile(r"[^\s\ufeff]")
    line, start, end = 1, 0, 0
    while found := filled.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # A row that is cut short is noticed only on the next line.
            is_one_line = path.suffix.lower() != ".json" and text[start] == "{"
            line = line if is_one_line else error.lineno
            raise ValueError(f"{path}, line {line}: not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise ValueError(
                f"{path}, line {line}: JSON nested too deep, or a number too long"
            ) from None
        yield line, value


def _records(text: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with its first line. A fault is a csv.Error(line, cause)."""
    reader, line = csv.reader(io.StringIO(text), **dialect), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)) or cells == [""]:  # the latter was written as ""
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line, str(error)) from None


def _tabbed_records(text: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Many programs write tabs with no quoting at all, and then a quote is only a character."""
    plain = list(_records(text, **dialect, quoting=csv.QUOTE_NONE))
    try:
        quoted = list(_records(text, **dialect))
    except csv.Error:
        return iter(plain)
    widths = {len(cells) for _, cells in plain}
    swallows_rows = len(quoted) < len(plain) and len(widths) == 1 and widths != {1}
    return iter(plain if swallows_rows else quoted)


def _find_header(path: Path, text: str, wanted: Sequence[set[str]]) -> tuple[int, dict[str, Any]]:
    """The first line that names the wanted columns, and the dialect in which it does."""
    delimiters = "\t,;|" if path.suffix.lower() == ".tsv" else ",;\t|"
    lines = itertools.islice(enumerate(io.StringIO(text), 1), MOST_TITLE_ROWS + 1)
    widest: list[str] = []
    most_cells = dict.fromkeys(delimiters, 0)  # that a line so far has filled
    for (number, line), delimiter in itertools.product(lines, delimiters):
        dialect: dict[str, Any] = {"delimiter": delimiter}
        dialect["skipinitialspace"] = f"{delimiter} " in line
        names = [plain_name(cell) for cell in next(csv.reader([line[:100_000]], **dialect), [])]
        # Under a line as full as itself, a lone cell that says "text" is more likely a value.
        filled = sum(map(bool, names))
        could_be_data = 1 < filled <= most_cells[delimiter]
        if any(x <= set(names) and (len(x) > 1 or not could_be_data) for x in wanted):
            return number, dialect
        most_cells[delimiter] = max(most_cells[delimiter], filled)
        if len(names) > len(widest) and number < 4:
            widest = names
    raise _unknown_columns(str(path), wanted, widest)


def _delimited_rows(path: Path, text: str, wanted: Sequence[set[str]]) -> Iterator[Row]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
    first_line, dialect = _find_header(path, text, wanted)
    body = "\n" * (first_line - 1) + text.split("\n", first_line - 1)[-1]
    try:
        read = _tabbed_records if dialect["delimiter"] == "\t" else _records
        records = list(read(body, **dialect, strict=True))
    except csv.Error as error:
        line, cause = error.args
        raise ValueError(f"{path}, line {line}: its quotes do not pair up ({cause})") from None

    header = [plain_name(cell) for cell in records[0][1]]
    for name in (name for name in set().union(*wanted) if header.count(name) > 1):
        raise ValueError(f"{path}, line {first_line}: two columns are called {name!r}")
    for line, cells in records[1:]:
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; put"
                f" quotes around text that has a {dialect['delimiter']!r} in it"
            )
        if cells != records[0][1] or len(cells) == 1:  # files that were joined repeat their header
            yield Row(f"{path}, line {line}", dict(zip(header, cells, strict=False)))
