"""Finding a sheet's header under its titles, and dropping the rows that are not data."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from zgrad.data.batches import Batch, texts_of
from zgrad.data.delimited_rows import MOST_TITLE_ROWS
from zgrad.data.rows import loose_name, plain_name

HEAD_ROWS = MOST_TITLE_ROWS + 10  # that show where the header is
_TOTAL = re.compile(
    r"(grand )?(totals?|totale|totaal|sum|summe|gesamt(summe|ergebnis)?|合計|合计):?"
)


def find_header(head: Sequence[Sequence[str]], wanted: Collection[str]) -> tuple[int, int]:
    """The header's index among a sheet's first rows, and how many `wanted` names it has.

    A title may name a column too, but it is not as wide as the table.
    """
    names = set(map(loose_name, wanted))
    widths = [sum(bool(cell.strip()) for cell in row) for row in head]
    widest = max(widths, default=0)

    def merit(index: int) -> tuple[int, bool]:
        is_wide = widths[index] >= widest - 1 and 2 * widths[index] > widest
        return len(names.intersection(loose_name(cell[:200]) for cell in head[index])), is_wide

    if not head:
        return 0, 0
    index = max(range(len(head))[: MOST_TITLE_ROWS + 1], key=merit)
    return index, merit(index)[0]


def is_data(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Empty rows are not, nor is the header where it is repeated because files were joined."""
    if len(cells) == len(header) > 1 and cells[-1] == header[-1]:
        return list(cells[1:]) != list(header[1:]) or header[0] not in cells[0]
    return any(map(str.strip, cells))


def without_totals(batches: Iterable[Batch]) -> Iterator[Batch]:
    """A last row that begins with a word such as "Total", which no row near it does, is a sum."""
    last = None
    for batch in batches:
        if len(batch.lines):
            yield from [last] if last else []
            last = batch
    if last is None:
        return
    filled = (cells for cells in last.columns if texts_of(cells[-1:])[0].strip())
    first = next(filled, np.array([b""]))
    word = texts_of(first[-1:])[0]
    if _TOTAL.fullmatch(plain_name(word)) and texts_of(first).count(word) == 1:
        warnings.warn(f"{last.place} {last.lines[-1]}: a row of totals is left out", stacklevel=2)
        columns = [cells[:-1] for cells in last.columns]
        last = last._replace(columns=columns, numbers=last.numbers[:-1], lines=last.lines[:-1])
    yield last
