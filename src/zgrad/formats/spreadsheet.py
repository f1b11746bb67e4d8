"""Writing CSV whose cells stay text, in a spreadsheet and in a terminal."""

import re
from collections.abc import Iterable

CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # all but the tab and line feed
# A spreadsheet may split at other marks than the comma, and then sees no quotes around a cell.
_CELL = re.compile(r"[^;|\t\r\n]+")
_FORMULA = re.compile(r'[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20]')  # with the full-width signs
_NUMBER = re.compile(r"[-+][\d.]*")


def csv_line(cells: Iterable[object]) -> str:
    return ",".join(f"{x:.6f}" if isinstance(x, float) else _as_cell(str(x)) for x in cells)


def _as_cell(text: str) -> str:
    def inert(part: re.Match[str]) -> str:
        is_formula = _FORMULA.match(part[0]) and not _NUMBER.fullmatch(part[0].strip())
        return f"'{part[0]}" if is_formula else part[0]

    cell = _CELL.sub(inert, text)
    cell = CONTROL_CHARACTER.sub(lambda x: x[0] if x[0].isspace() else "\ufffd", cell)
    return '"{}"'.format(cell.replace('"', '""')) if re.search('[,"\r\n]', cell) else cell
