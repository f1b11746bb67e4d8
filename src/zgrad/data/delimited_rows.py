"""Rows from CSV and TSV, under whatever titles and with whichever delimiter they were saved."""

import csv
import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from zgrad.data.rows import Row, Wanted, plain_name, unknown_columns
from zgrad.data.text import MOST_ROW_CHARACTERS, ROW_TOO_LONG, StoredText

MOST_TITLE_ROWS = 20  # above a header
_MOST_HEAD_LINES = 200  # with those of the header, whose names may have line breaks
_SAMPLED_ROWS = 1000  # that show which values a column usually has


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


def delimited_rows(text: StoredText, wanted: Wanted, strict: bool = True) -> Iterator[Row]:
    """The rows under the first line that names some of the `wanted` columns.

    Unless `strict`, a cell that seems to have swallowed rows gets only a warning.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS + 1))
    dialect = _find_header(text, wanted)
    records = _records(text, dialect._replace(has_quoting=_has_quoting(text, dialect, strict)))
    header = _names(next(records)[1])
    for name in sorted(set().union(*wanted)):
        if header.count(name) > 1:
            raise ValueError(
                f"{text.path}, line {dialect.header_line}: two columns are called {name!r}"
            )
    # A sheet's empty row is saved as empty cells, which make a blank line only in a lone column.
    rows = (x for x in records if len(x[1]) > 1 or len(header) == 1 or "".join(x[1]).strip())
    for number, (line, cells) in enumerate(rows, 1):
        if any(map(str.strip, cells[len(header) :])):
            raise ValueError(
                f"{text.path}, line {line}: {len(cells)} cells under a header of {len(header)}; put"
                f" quotes around text that has a {dialect.delimiter!r} in it"
            )
        is_filled = any(map(str.strip, cells)) or cells == [""]  # the latter was written as ""
        if is_filled and not _repeats(header, cells):
            yield Row(f"{text.path}, line {line}", number, dict(zip(header, cells, strict=False)))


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
    delimiters = ",;\t|" if text.path.suffix.lower() == ".csv" else "\t,;|"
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


def _has_quoting(text: StoredText, dialect: _Dialect, strict: bool) -> bool:
    """Many programs write tabs with no quoting at all, and then a quote is only a character."""
    if not any('"' in piece for piece in text.pieces()):
        return True
    is_tabbed, width = dialect.delimiter == "\t", len(next(_records(text, dialect))[1])
    try:
        line, needs_quoting = _swallowed_rows(text, dialect, width)
    except ValueError:  # its quotes do not pair up, as reading with them will report
        return not is_tabbed
    if line and is_tabbed and width > 1 and not needs_quoting:
        return False
    doubt = f"{text.path}, line {line}: a quote opens a cell whose lines look like rows"
    if line and strict and (width > 1 or is_tabbed):
        raise ValueError(f"{doubt}; mend the quote or, if it is one cell, save as JSON Lines")
    if line:  # with one column, any cell of several lines does
        warnings.warn(f"{doubt}; they are read as one row, as CSV defines", stacklevel=2)
    return True


def _swallowed_rows(text: StoredText, dialect: _Dialect, width: int) -> tuple[int, bool]:
    """Two stray quotes make one cell of all the rows between them.

    Returns the line of the first cell that looks so, or 0; and whether other cells need quotes.
    """
    mark, likely, possible, needs_quoting = dialect.delimiter, 0, 0, False
    sample = itertools.islice(_records(text, dialect), 1, _SAMPLED_ROWS)
    usual = {(n, x) for _, cells in sample for n, x in enumerate(cells) if 0 < len(x) < 50}
    for line, cells in itertools.islice(_records(text, dialect), 1, None):
        rows = [row.split(mark) for row in mark.join(cells).split("\n") if row]
        column = next((n for n, cell in enumerate(cells) if "\n" in cell), 0)
        fewest = column + 1 if mark == "\t" else width  # empty last cells may be left off
        fit = len(rows) > 1 and all(fewest <= len(row) <= width for row in rows)
        fit = fit and all(row[column].strip() for row in rows)  # as a row that has its text
        if not (fit and (width == 1 or mark in cells[column])):
            needs_quoting |= sum(map(len, rows)) > len(cells)
            continue
        inner = [*enumerate(rows[0])][column + 1 :] + [*enumerate(rows[1])][:column]
        if inner and usual.issuperset(inner):
            likely = likely or line
        elif len(rows) > 2 or mark == "\t" or all(cell.isdigit() for _, cell in inner):
            possible = possible or line
    return likely or (0 if needs_quoting else possible), needs_quoting


def _records(text: StoredText, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """From the header on, each record with its first line."""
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
            yield first_line, cells
            first_line, length = next_line, 0
    except csv.Error as error:
        raise ValueError(
            f"{text.path}, line {first_line}: its quotes do not pair up ({error})"
        ) from None
