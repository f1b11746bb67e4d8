"""Printing users' and models' text so that it stays text."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from zgrad.formats.spreadsheet import CONTROL_CHARACTER, csv_line

# JSON allows these in a text, but a terminal obeys some, and a reader may end a line at others.
_UNSAFE_IN_A_LINE = re.compile(r"[\x7f-\x9f\u2028\u2029]")


def json_line(row: Mapping[str, Any]) -> str:
    line = json.dumps(row, ensure_ascii=False)
    return _UNSAFE_IN_A_LINE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def csv_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Under a header."""
    for number, row in enumerate(rows):
        if not number:
            yield csv_line(row)
        yield csv_line(map(_with_digits, row.values()))


def _with_digits(value: Any) -> Any:
    """A rare class's probability, or a tiny score, would lose its digits to a fixed point."""
    is_small = isinstance(value, float) and 1e-30 < abs(value) < 0.1
    return np.format_float_positional(value, 6, fractional=False) if is_small else value


def figure(score: float) -> str:
    """Four decimals, unless those would show none of its digits."""
    return f"{score:{'.2e' if 0 < abs(score) < 1e-4 else '.4f'}}"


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
