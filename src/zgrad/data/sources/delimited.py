"""CSV and TSV by column. NumPy splits the regular stretches of a file, and `csv` the others."""

import csv
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zgrad.backends.storage import Array
from zgrad.data.batches import MOST_PADDED_BYTES, Batch, as_cells, cells_of, text_cells
from zgrad.data.sources.headers import HEAD_ROWS, find_header, is_data
from zgrad.data.text import MOST_ROW_CHARACTERS, ROW_TOO_LONG, StoredText

BLOCK_BYTES = 1 << 22
_QUOTE, _LINE_END = b'"\n'


class _Header(NamedTuple):
    merit: tuple[int, int, int]  # wanted names, rows of its width below it, and that width
    delimiter: str
    line: int


def delimited_batches(text: StoredText, wanted: Collection[str]) -> Iterator[Batch]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS + 1))
    head = [line[:1_000_000] for line in itertools.islice(text.lines(), HEAD_ROWS)]
    found = max((_header(head, mark, wanted) for mark in ",;\t|"), key=lambda x: x.merit)
    return _Reader(text, found.delimiter, found.line).batches()


def _header(head: list[str], delimiter: str, wanted: Collection[str]) -> _Header:
    lines = [f"{line}\n" for line in head]
    # Each line starts a row of its own, since a title's quotes need not pair up.
    rows = [
        next(csv.reader(lines[n:], delimiter=delimiter, skipinitialspace=True))
        for n in range(len(lines))
    ]
    index, named = find_header(rows, wanted)
    width = len(rows[index])
    alike = sum(len(row) == width > 1 for row in rows[index:])
    return _Header((named, alike, width), delimiter, index + 1)


class _Reader:
    def __init__(self, text: StoredText, delimiter: str, header_line: int) -> None:
        self._text, self._delimiter = text, delimiter
        self._at, self._line, self._number = text.start, 1, 1  # of the next row
        for _ in itertools.islice(self._lines(), header_line - 1):
            pass
        self._header = self._records(self._at + 1)[0][1]

    def batches(self) -> Iterator[Batch]:
        while self._at < self._text.stop:
            block = self._block(BLOCK_BYTES)
            columns, numbers, lines = self._regular(block) or self._irregular(len(block))
            place = f"{self._text.path}, line"
            yield Batch(self._header, columns, numbers, lines, place, self._delimiter)

    def _block(self, size: int) -> bytes:
        """The next whole lines, which are not yet taken."""
        spool, stop = self._text.spool, self._text.stop
        while self._at + size < stop:
            block = spool.read(self._at, self._at + size)
            if end := block.rfind(b"\n") + 1:
                return block[:end]
            if size > MOST_ROW_CHARACTERS:
                raise self._fault(self._line, ROW_TOO_LONG)
            size *= 2
        return spool.read(self._at, stop).removesuffix(b"\n") + b"\n"

    def _lines(self) -> Iterator[str]:
        while self._at < self._text.stop:
            for line in self._block(1 << 16).splitlines(keepends=True):
                self._at, self._line = self._at + len(line), self._line + 1
                yield line.decode()

    def _fault(self, line: int, cause: str) -> ValueError:
        return ValueError(f"{self._text.path}, line {line}: {cause}")

    def _regular(self, block: bytes) -> tuple[list[Array], Array, Array] | None:
        """If each line is a row of data, and quotes only stand around whole cells."""
        width, data = len(self._header), np.frombuffer(block + bytes(MOST_PADDED_BYTES), np.uint8)
        ends = np.flatnonzero((data == ord(self._delimiter)) | (data == _LINE_END))
        quotes = np.flatnonzero(data == _QUOTE) if b'"' in block else ends[:0]
        if len(quotes):
            ends = ends[np.searchsorted(quotes, ends) % 2 == 0]
        count = block.count(b"\n")
        if len(ends) != count * width or (data[ends[width - 1 :: width]] != _LINE_END).any():
            return None
        starts = np.concatenate([[0], ends[:-1] + 1])
        if len(quotes):
            is_quoted = (data[starts] == _QUOTE) & (data[ends - 1] == _QUOTE)
            if 2 * is_quoted.sum() != len(quotes):
                return None
            starts, ends = starts + is_quoted, ends - is_quoted
        starts, lengths = starts.reshape(count, width), (ends - starts).reshape(count, width)
        # A row in which no cell begins or ends with a visible character may be an empty one.
        may_be_empty = np.arange(count)
        for column in range(width):
            at = may_be_empty, column
            visible = np.maximum(data[starts[at]], data[starts[at] + lengths[at] - 1]) > ord(" ")
            may_be_empty = may_be_empty[~(visible & (lengths[at] > 0))]
        if len(may_be_empty):
            return None
        columns = [_cut(block, data, *x) for x in zip(starts.T, lengths.T, strict=True)]
        if (columns[-1] == self._header[-1].encode()).any() and self._header[-1]:
            return None
        rows = np.arange(count)
        result = columns, rows + self._number, rows + self._line
        self._at += len(block)
        self._line, self._number = self._line + count, self._number + count
        return result

    def _irregular(self, size: int) -> tuple[list[Array], Array, Array]:
        header, rows, numbers, lines = self._header, [], [], []
        width = len(header)
        named = max((n for n, name in enumerate(header, 1) if name.strip()), default=0)
        for line, cells in self._records(self._at + size):
            if len(cells) < 2 <= width and not "".join(cells).strip():
                continue  # a sheet's empty row has its delimiters, and this is only a blank line
            self._number += 1
            if not is_data(cells, header):
                continue
            if len(cells) < named or any(map(str.strip, cells[width:])):
                advice = f"; put quotes around a cell that has a {self._delimiter!r} in it"
                cause = f"{len(cells)} cells under a header of {width}"
                raise self._fault(line, cause + advice * (len(cells) > width))
            rows.append(cells[:width] + [""] * (width - len(cells)))
            numbers.append(self._number - 1)
            lines.append(line)
        columns = [cells_of(cells) for cells in zip(*rows, strict=True)]
        return columns, np.array(numbers, int), np.array(lines, int)

    def _records(self, stop: int) -> list[tuple[int, list[str]]]:
        """Those that begin before `stop`, each with its line."""
        start = self._at, self._line
        try:
            return list(self._parsed(stop, csv.QUOTE_MINIMAL))
        except ValueError:
            if self._delimiter != "\t":
                raise
        self._at, self._line = start  # many programs write tabs with no quoting at all
        return list(self._parsed(stop, csv.QUOTE_NONE))

    def _parsed(self, stop: int, quoting: int) -> Iterator[tuple[int, list[str]]]:
        mark, line = self._delimiter, self._line
        options = {"skipinitialspace": True, "strict": True, "quoting": quoting}
        try:
            for cells in csv.reader(self._lines(), delimiter=mark, **options):  # type: ignore[arg-type]
                if self._line > line + 1 and _has_rows(cells, mark):
                    cause = "a quote opens a cell whose lines look like rows; mend the quote or,"
                    raise self._fault(line, f"{cause} if it is one cell, save as JSON Lines")
                yield line, cells
                if self._at >= stop:
                    return
                line = self._line
        except csv.Error as error:
            raise self._fault(line, f"its quotes do not pair up ({error})") from None


def _has_rows(cells: list[str], delimiter: str) -> bool:
    """Two stray quotes make one cell of all the rows between them.

    Its lines are then as wide as the table, and have their numbers in the same columns.
    """
    rows = [line.split(delimiter) for line in delimiter.join(cells).split("\n")]
    if len(cells) < 2 or any(len(row) != len(cells) for row in rows):
        return False
    pairs = (map(str.strip, pair) for pair in zip(rows[0], rows[-1], strict=True))
    return all(a[-1].isdigit() == b[-1].isdigit() for a, b in pairs if a and b)


def _cut(block: bytes, data: Array, starts: Array, lengths: Array) -> Array:
    """`data` is `block` as an array, with room after it for the widest padded cell."""
    lengths = np.ascontiguousarray(lengths)
    width = max(int(lengths.max()), 1)
    if width > MOST_PADDED_BYTES:
        spans = zip(starts.tolist(), (starts + lengths).tolist(), strict=True)
        return text_cells([block[start:end] for start, end in spans])
    windows = sliding_window_view(data, width).view(f"V{width}")[:, 0]
    rows = windows[starts].view(np.uint8).reshape(-1, width)
    rows *= np.tri(width + 1, width, -1, np.uint8).take(lengths, axis=0)
    return as_cells(rows)
