"""Printing users' and models' text so that it stays text."""

import io
import sys
from collections.abc import Iterable

from zgrad.formats.spreadsheet import CONTROL_CHARACTER


def printable(text: str) -> str:
    """A young model emits any byte at all, and a terminal would obey the control characters."""
    encoding = sys.stdout.encoding or "utf-8"
    return CONTROL_CHARACTER.sub("\ufffd", text).encode(encoding, "replace").decode(encoding)


def print_pieces(pieces: Iterable[str], flush: bool = True) -> None:
    """A file or a pipe gets every character, in UTF-8 whatever the locale."""
    is_terminal = sys.stdout.isatty()
    if not is_terminal and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    for piece in pieces:
        print(printable(piece) if is_terminal else piece, end="", flush=flush)


def tell(remarks: Iterable[str]) -> None:
    for remark in remarks:
        print(printable(remark), file=sys.stderr)
