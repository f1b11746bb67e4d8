"""Rows from JSON: objects one after another, a list of them, or an object around such a list."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from zgrad.data.rows import Row, Wanted, plain_name
from zgrad.data.text import MOST_ROW_CHARACTERS, ROW_TOO_LONG, StoredText, at_least
from zgrad.formats.json_files import parse_json_at

# What lies between rows. Files that were joined keep their byte-order marks.
_GAP, _WRAPPERS_GAP = re.compile(r"[\s\ufeff,\[\]]*"), re.compile(r"[\s\ufeff,\[\]:}]*")
_COLON = re.compile(r"\s*:")
_LONGEST_WORD = 16  # such as -Infinity or an escaped character, which a piece's end may split

Value = tuple[int, bool, Any]  # its line, whether it is in a list, and itself


def json_rows(text: StoredText, wanted: Wanted) -> Iterator[Row]:
    for number, (line, is_listed, value) in enumerate(json_values(text, wanted), 1):
        yield row_of(value, f"{text.path}, line {line}" + f", row {number}" * is_listed, number)


def json_values(text: StoredText, wanted: Wanted) -> Iterator[Value]:
    """`wanted` tells a row that holds a list, as a chat does, from an object around the rows."""
    return _wrapped(text) if _is_wrapper(text, wanted) else _values(text)


def row_of(value: Any, place: str, number: int) -> Row:
    if not isinstance(value, dict):
        raise ValueError(f"{place}: a row must be a JSON object, not {json.dumps(value)[:30]}")
    cells = {plain_name(name): cell for name, cell in value.items()}
    if len(cells) < len(value):
        raise ValueError(f"{place}: two of its names differ only in case or spacing")
    return Row(place, number, cells)


def _values(text: StoredText, unwrap: bool = False) -> Iterator[Value]:
    """Those outside any object, or with `unwrap` the outermost objects' names and lists' items."""
    pieces, gaps, is_outside = text.pieces(), _WRAPPERS_GAP if unwrap else _GAP, unwrap
    held, at, line, depth = "", 0, 1, 0
    while True:
        gap = next(gaps.finditer(held, at))[0]
        at, line = at + len(gap), line + gap.count("\n")
        depth += gap.count("[") - gap.count("]")
        if (is_outside := is_outside or "}" in gap) and not depth and held.startswith("{", at):
            at, is_outside = at + 1, False
            continue
        try:
            (value, end), fault = parse_json_at(held, at), None
        except json.JSONDecodeError as error:
            end = len(held) if error.msg.startswith("Unterminated") else error.pos
            fault = error.msg.removesuffix(" at")
        except ValueError as error:
            end, fault = at, str(error)
        if end - at > MOST_ROW_CHARACTERS:
            raise ValueError(f"{text.path}, line {line}: {ROW_TOO_LONG}")
        if end > len(held) - _LONGEST_WORD and (more := at_least(pieces, len(held) - at)):
            held, at = held[at:] + more, 0
        elif at == len(held) and not depth:
            return
        elif fault:
            cause = fault if held[at:] else "its brackets do not pair up"
            raise ValueError(f"{text.path}, line {line}: not valid JSON ({cause})")
        else:
            if depth or not unwrap or (isinstance(value, str) and _COLON.match(held, end)):
                yield line, depth > 0, value
            at, line = end, line + held.count("\n", at, end)


def _is_wrapper(text: StoredText, wanted: Wanted) -> bool:
    """Whether the file is an object around the rows, as in {"data": [...]}."""
    names, has_objects = set(), False
    with suppress(ValueError):  # which reading the rows will raise
        for _, is_listed, value in _values(text, unwrap=True):
            has_objects |= is_listed and isinstance(value, dict)
            names |= set() if is_listed else {plain_name(value)}
            if any(columns <= names for columns in wanted) or not names:
                return False
    return has_objects


def _wrapped(text: StoredText) -> Iterator[Value]:
    name, rows_name = "", None
    for line, is_listed, value in _values(text, unwrap=True):
        if not is_listed:
            name = value
        elif isinstance(value, dict) or name == rows_name:
            if rows_name not in (None, name):
                raise ValueError(
                    f"{text.path}, line {line}: both {rows_name!r} and {name!r} hold a list of"
                    " objects; save each list of rows as a file of its own"
                )
            rows_name = name
            yield line, is_listed, value
