"""Printing users' and models' text so that it stays text."""

import io
import re
import sys
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and the line feed
# A spreadsheet may split at other marks than the comma, and then sees no quotes around a cell.
_CELL = re.compile(r"[^;|\t\r\n]+")
_FORMULA = re.compile(r'[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20]')  # with the full-width signs
_NUMBER = re.compile(r"[-+][\d.]*")


def printable(text: str) -> str:
    """A young model emits any byte at all, and a terminal would obey the control characters."""
    shown = _CONTROL.sub("\ufffd", text)
    encoding = sys.stdout.encoding or "utf-8"
    return shown.encode(encoding, "replace").decode(encoding)


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    """To a file or a pipe in UTF-8, whatever the locale, so that no character is lost."""
    is_terminal = sys.stdout.isatty()
    if not is_terminal and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    for row in rows:
        line = ",".join(_as_cell(str(cell)) for cell in row)
        print(printable(line) if is_terminal else line)


def _as_cell(text: str) -> str:
    """With nothing that a spreadsheet would run as a formula, or a terminal as a command."""

    def inert(part: re.Match[str]) -> str:
        is_formula = _FORMULA.match(part[0]) and not _NUMBER.fullmatch(part[0].strip())
        return f"'{part[0]}" if is_formula else part[0]

    cell = _CONTROL.sub(lambda x: x[0] if x[0].isspace() else "\ufffd", _CELL.sub(inert, text))
    return '"{}"'.format(cell.replace('"', '""')) if re.search('[,"\r\n]', cell) else cell
