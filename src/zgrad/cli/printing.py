"""Printing users' and models' text so that it stays text."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")  # and their full-width forms


def printable(text: str) -> str:
    """A young model emits any byte at all, and a terminal would obey the control characters."""
    shown = _CONTROL.sub("\ufffd", text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "replace").decode(encoding)


def as_cell(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = cell.lstrip().startswith(_FORMULA_SIGNS) and not re.fullmatch(r"[-+][\d.]*", cell)
    return printable(f"'{cell}" if is_formula else cell)
