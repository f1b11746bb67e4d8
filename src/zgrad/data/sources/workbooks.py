"""Excel's workbooks by column."""

import itertools
import warnings
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from zgrad.data.batches import Batch, batch_rows, cells_of
from zgrad.data.rows import plain_name
from zgrad.data.sources.headers import HEAD_ROWS, find_header, is_data
from zgrad.formats.extras import extra_library


def workbook_batches(path: Path, sheet: str | None, wanted: Collection[str]) -> Iterator[Batch]:
    with path.open("rb") as file:
        try:
            with closing(_opened(file)) as book:
                yield from _batches(_chosen(book, path, sheet, wanted), path, wanted)
        except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
            cause = f"{error}; save it again as .xlsx, with no password"
            raise ValueError(f"{path} is not a readable workbook: {cause}") from None


def _opened(file: Any) -> Any:
    openpyxl = extra_library("xlsx", "openpyxl")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and the like, which do not matter here
        return openpyxl.load_workbook(file, read_only=True, data_only=True)


def _rows(sheet: Any) -> Iterator[list[Any]]:
    sheet.reset_dimensions()  # which some programs state wrongly
    return ([_value(cell) for cell in row] for row in sheet.iter_rows())


def _value(cell: Any) -> Any:
    """A code such as 00123 is often a number whose format supplies the zeros."""
    if type(cell.value) is int and len(form := cell.number_format) > 1 and not form.strip("0"):
        return str(cell.value).zfill(len(form))
    return cell.value


def _texts(row: list[Any]) -> list[str]:
    return ["" if value is None else str(value) for value in row]


def _head(sheet: Any) -> list[list[str]]:
    return [_texts(row) for row in itertools.islice(_rows(sheet), HEAD_ROWS)]


def _chosen(book: Any, path: Path, name: str | None, wanted: Collection[str]) -> Any:
    """The sheet called `name`, or else the only visible one that has the wanted columns."""
    sheets = book.worksheets
    if name is not None:
        fitting = [sheet for sheet in sheets if plain_name(sheet.title) == plain_name(name)]
    else:
        heads = [(sheet, _head(sheet)) for sheet in sheets if sheet.sheet_state == "visible"]
        merits = {x: find_header(head, wanted)[1] for x, head in heads if any(map(any, head))}
        if not merits:
            raise ValueError(f"{path} is empty")
        fitting = [sheet for sheet in merits if merits[sheet] == max(merits.values())]
    if len(fitting) != 1:
        names = ", ".join(repr(sheet.title) for sheet in fitting or sheets)
        raise ValueError(f"{path} has the sheets {names}; choose one of them with --sheet")
    return fitting[0]


def _batches(sheet: Any, path: Path, wanted: Collection[str]) -> Iterator[Batch]:
    above = find_header(_head(sheet), wanted)[0] + 1
    rows = enumerate(itertools.islice(_rows(sheet), above - 1, None), above)
    header = _texts(next(rows, (0, []))[1])
    filled = ((line, row) for line, row in rows if is_data(_texts(row), header))
    while held := list(itertools.islice(filled, batch_rows(4 * len(header)))):
        # The header is a row here, so that there is a column for each of its names.
        columns = list(itertools.zip_longest(header, *(row for _, row in held)))
        names, lines = _texts([x[0] for x in columns]), np.array([line for line, _ in held])
        cells = [cells_of(column[1:]) for column in columns]
        yield Batch(names, cells, lines - above, lines, f"{path}, row")
