"""Rows from CSV and TSV, under whatever titles and with whichever delimiter they were saved."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from zgrad.data.rows import Row, Wanted, plain_name, unknown_columns
from zgrad.data.text import MOST_ROW_CHARACTERS, ROW_TOO_LONG, StoredText

MOST_TITLE_ROWS = 20  # above a header
_MOST_HEAD_LINES = 200  # with those of the header, whose names may have line breaks


class _Dialect(NamedTuple):
    header_line: int
    delimiter: str
    is_spaced: bool  # after each delimiter
    has_quoting: bool = True

    def reader(self, lines: Iterator[str], strict: bool) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            skipinitialspace=self.is_spaced,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            strict=strict,
        )


def delimited_rows(text: StoredText, wanted: Wanted) -> Iterator[Row]:
    """The rows under the first line that names some of the `wanted` columns."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS + 1))
    dialect = _find_header(text, wanted)
    if dialect.delimiter == "\t" and not _has_quoting(text, dialect):
        dialect = dialect._replace(has_quoting=False)
    records = _records(text, dialect)
    header = _names(next(records)[1])
    for name in sorted(set().union(*wanted)):
        if header.count(name) > 1:
            raise ValueError(
                f"{text.path}, line {dialect.header_line}: two columns are called {name!r}"
            )
    for line, cells in records:
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{text.path}, line {line}: {len(cells)} cells under a header of {len(header)}; put"
                f" quotes around text that has a {dialect.delimiter!r} in it"
            )
        if not _repeats(header, cells):
            yield Row(f"{text.path}, line {line}", dict(zip(header, cells, strict=False)))


def _names(cells: list[str]) -> list[str]:
    return [plain_name(cell) for cell in cells]


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Files that were joined repeat their header, with any byte-order mark before it."""
    if not 1 < len(cells) == len(header) or len(cells[-1]) > 100:
        return False
    first = cells[0].removeprefix("\ufeff").strip('"')
    return plain_name(cells[-1]) == header[-1] and _names([first, *cells[1:]]) == header


def _find_header(text: StoredText, wanted: Wanted) -> _Dialect:
    """The first line that names the wanted columns, and the dialect in which it does."""
    delimiters = "\t,;|" if text.path.suffix.lower() == ".tsv" else ",;\t|"
    head = (line[:100_000] for line in itertools.islice(text.lines(), _MOST_HEAD_LINES))
    lines, first_lines = itertools.tee(head)  # read only as far as some candidate header reaches
    starts = enumerate(itertools.islice(first_lines, MOST_TITLE_ROWS + 1), 1)
    above: list[tuple[_Dialect, list[str]]] = []
    doubt = ""
    for (number, line), delimiter in itertools.product(starts, delimiters):
        dialect = _Dialect(number, delimiter, is_spaced=f"{delimiter} " in line)
        lines, own = itertools.tee(lines)
        names = _names(_first_record(dialect, line, itertools.islice(own, number, None)))
        found = [columns for columns in wanted if columns <= set(names)]
        if found and (max(map(len, found)) > 1 or not _could_be_data(dialect, names, above)):
            return dialect
        if found and not doubt:
            doubt = f", or if line {number} is the header, delete the lines above it"
        above.append((dialect, names))
    widest = max((names for dialect, names in above if dialect.header_line < 4), key=len)
    raise ValueError(f"{text.path}: {unknown_columns(wanted, widest)}{doubt}")


def _first_record(dialect: _Dialect, first: str, rest: Iterator[str]) -> list[str]:
    """If its quotes do not pair up, as a title's need not, it ends with its first line."""
    lines = (f"{line}\n" for line in itertools.chain([first], rest))
    try:
        return next(dialect.reader(lines, strict=True), [])
    except csv.Error:
        return next(dialect.reader(iter([first]), strict=False), [])


def _could_be_data(
    dialect: _Dialect, names: list[str], above: list[tuple[_Dialect, list[str]]]
) -> bool:
    """Under a line as full as itself, a lone cell that says "text" is more likely a value."""
    filled = sum(map(bool, names))
    if filled == 1 or "label" in names:
        return False
    return any(
        earlier.delimiter == dialect.delimiter
        and earlier.is_spaced <= dialect.is_spaced  # or else it is a title with a comma in it
        and sum(map(bool, cells)) >= filled
        for earlier, cells in above
    )


def _has_quoting(text: StoredText, dialect: _Dialect) -> bool:
    """Many programs write tabs with no quoting at all, and then a quote is only a character."""
    if not any('"' in piece for piece in text.pieces()):
        return False
    try:
        quoted_rows = sum(1 for _ in _records(text, dialect))
    except ValueError:
        return False
    plain = _records(text, dialect._replace(has_quoting=False))
    widths = Counter(len(cells) for _, cells in plain)
    swallows_rows = quoted_rows < widths.total() and len(widths) == 1 and 1 not in widths
    return not swallows_rows


def _records(text: StoredText, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """From the header on, each record that is not blank, with its first line."""
    first_line = next_line = dialect.header_line
    length = 0  # of the record so far

    def lines() -> Iterator[str]:
        nonlocal next_line, length
        for line in itertools.islice(text.lines(), dialect.header_line - 1, None):
            if length + len(line) > MOST_ROW_CHARACTERS:
                raise ValueError(
                    f"{text.path}, line {first_line}: {ROW_TOO_LONG}, or a quote is left open"
                )
            next_line, length = next_line + 1, length + len(line) + 1
            yield f"{line}\n"

    try:
        for cells in dialect.reader(lines(), strict=True):
            if any(map(str.strip, cells)) or cells == [""]:  # the latter was written as ""
                yield first_line, cells
            first_line, length = next_line, 0
    except csv.Error as error:
        raise ValueError(
            f"{text.path}, line {first_line}: its quotes do not pair up ({error})"
        ) from None
