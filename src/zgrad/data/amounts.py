"""A number to learn in each record. Only the whole column shows which mark is the decimal one."""

import math
import re
from collections.abc import Iterable
from typing import Any

from zgrad.data.batches import cells_of
from zgrad.data.cells import as_text
from zgrad.data.columns.numbers import POINTS, is_currency, read_numbers
from zgrad.data.columns.shapes import Signs

# With a decimal point, with a decimal comma, as written, and its unit.
Amount = tuple[float, float, str, str]

_LARGEST = 1e15  # whose square float32 still holds
_PLAIN = re.compile(r"-?\d+(\.(\d{1,2}|\d{4,}))?")  # as most are, and quicker to read


def as_amount(cell: Any) -> Amount | None:
    """None if it is empty. A reading that is not possible is infinite."""
    text, signs = as_text(cell).strip(), Signs()
    if isinstance(cell, float) or _PLAIN.fullmatch(text):
        point = float(text or "nan")
        comma = math.inf if isinstance(cell, str) and "." in text else point
    else:
        point, comma = (read_numbers(cells_of([text]), mark, signs).item() for mark in POINTS)
    if math.isnan(point):
        return None
    if min(abs(point), abs(comma)) >= _LARGEST:
        raise ValueError(
            f"must be a number between -{_LARGEST:g} and {_LARGEST:g}, not {text!r:.40}"
        )
    return point, comma, text, max(signs.units, default="")


def is_total(text: str) -> bool:
    """Whether a row with this text is a spreadsheet's sum of the others."""
    return bool(re.fullmatch(r"\s*((grand |sub-?)?totals?|sum)[\s:]*", text, re.IGNORECASE))


def decimal_mark(amounts: Iterable[tuple[str, Amount | None]]) -> int:
    """Which of each amount's readings is meant. Each comes with its place.

    They must all be in one unit, though a currency's sign may be left out.
    """
    units: dict[str, str] = {}  # each with a cell that has it
    only: dict[int, str] = {}  # a cell that has just that reading
    doubt = ""
    for place, amount in amounts:
        if amount and amount[0] and amount[3] not in units:
            units[amount[3]] = f"{place}: {amount[2]!r:.40}"
        if amount and amount[0] != amount[1]:
            said = f"{place}: {amount[2]!r:.40}"
            if math.isinf(amount[0]) or math.isinf(amount[1]):
                only.setdefault(int(math.isinf(amount[0])), said)
            elif re.search("[,€]", amount[2]) and not re.search("[$£¥]", amount[2]):
                doubt = doubt or said
    if any(map(is_currency, units)):
        units.pop("", None)
    if len(units) > 1:
        raise ValueError("{} is in another unit than {}; give all in one".format(*units.values()))
    if len(only) > 1:
        raise ValueError(f"{only[0]} has a decimal point, but {only[1]} has a decimal comma")
    if doubt and not only:
        raise ValueError(
            f"{doubt} can be read in two ways; write the numbers with a decimal point, and with no"
            " mark between the thousands"
        )
    return next(iter(only), 0)
