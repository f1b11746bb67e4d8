"""Telling numbers, dates and categories apart, and finding the columns that teach nothing."""

import re

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.columns.categories import MOST_CATEGORIES, find_categories
from zgrad.data.columns.description import Column
from zgrad.data.columns.numbers import is_currency
from zgrad.data.columns.parsing import Parsed, RawColumn

_FEWEST_IDS = 20  # rows, below which values may all differ by chance
_FEW = 30  # different numbers, which with a word such as "more" are the levels of a category
_SERIAL_1990, _SERIAL_2050 = 32_874, 54_789
_DATE_NAME = re.compile(r"(?i:(^|[\W_])(date|datum|dt)($|[\W_])|^day$|[\W_](at|on)$)|[a-z]Date$")
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|no|nr|nbr|num|number|index|row|rownames?|seq)\.?$)"
    r"|(?i:^(id[\W_]|unnamed: |__index))|[a-z](Id|ID|No|Number|Key)$"
)


def numbers_or_dates(column: RawColumn) -> list[Parsed]:
    """The ways to read it as either; none if it is a category. What is nearly either is refused."""
    nearest = []
    for kind in ("date", "number"):
        ways = column.parsed(kind)
        if not ways or not np.isfinite(ways[0].values).any():
            continue
        if kind == "number" and _are_codes(ways[0]):
            return []
        if not len(ways[0].faults):
            _refuse_serial_dates(column, ways[0])
            return ways
        nearest.append(ways[0])
    for way in nearest:
        _refuse_strays(column, way)
    return []


def _are_codes(way: Parsed) -> bool:
    """As 007 is; or 1st and 2nd, whose endings are no one unit."""
    signs = way.signs
    has_words = any(unit and unit != "%" and not is_currency(unit) for unit in signs.units)
    return (signs.has_codes and not signs.has_amounts) or (has_words and len(signs.units) > 1)


def _refuse_serial_dates(column: RawColumn, way: Parsed) -> None:
    """A spreadsheet counts days, from a day that its file does not state."""
    if way.kind == "number" and _DATE_NAME.search(column.name):
        first, last = np.nanmin(way.values), np.nanmax(way.values)
        if _SERIAL_1990 <= first < last < _SERIAL_2050:
            raise column.fault(
                int(np.isfinite(way.values).argmax()),
                "looks like a spreadsheet's number for a date; format the cells as dates, or give"
                " the column to --numeric",
            )


def _refuse_strays(column: RawColumn, way: Parsed) -> None:
    """A few words among numbers are more likely a mistake than a sign of categories."""
    faults, read = way.faults, way.values[np.isfinite(way.values)]
    different = len(np.unique(read))
    if way.kind == "number" and different <= _FEW and len(read) >= 3 * different:
        return
    if len(faults) > 1 + len(read) // 50:
        words = {column.text(row) for row in faults[:: -(-len(faults) // 20)]}
        if len(words) > 3 and not way.signs.forms:
            return
    raise column.fault(
        faults[0],
        f"is not a {way.kind} like the others; correct it, name it with --missing, or give the"
        " column to --categorical or --ignore",
    )


def why_unused(name: str, way: Parsed, has_names: bool) -> str:
    """Of numbers or dates. Empty if there is no reason."""
    values = way.values
    if values.min() == values.max():
        return "the same in every row"
    return "a row id" if has_names and way.kind == "number" and _is_id(name, values) else ""


def _is_id(name: str, values: Array) -> bool:
    """Different whole numbers, which either count the rows or are named as an id."""
    is_named, head = bool(_ID_NAME.search(name)), values[:1000]
    if len(values) < (2 if is_named else _FEWEST_IDS) or (head != np.floor(head)).any():
        return False
    if not is_named and not np.ptp(values) < 1.1 * len(values):
        return False
    steps = np.diff(np.sort(values))
    return bool((steps >= 1).all())


def as_category(column: RawColumn, must_stay: bool) -> Column:
    counts = find_categories(column, np.inf if must_stay else MOST_CATEGORIES)
    filled = sum((counts or {}).values())
    if counts is None:
        reason = f"over {MOST_CATEGORIES:,} different values"
    elif must_stay:
        reason = ""
    elif len(counts) == (filled == column.count):
        reason = "the same in every row" if counts else "empty"
    else:
        is_unique = filled >= _FEWEST_IDS and len(counts) > 0.95 * filled
        reason = "a row id or free text" if is_unique else ""
    if reason:
        return Column(name=column.name, kind="unused", reason=reason)
    return Column(name=column.name, kind="category", categories=list(counts or ()))
