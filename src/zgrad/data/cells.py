"""From a table's cell, of any type, to a value. A fault's message follows the column's name."""

import json
import math
from typing import Any

from zgrad.formats.json_files import parse_json


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell.strip()
    return cell in (None, [], {}) or (isinstance(cell, float) and math.isnan(cell))


def as_text(cell: Any, allow_json: bool = False) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict) and not allow_json:
        by_columns = isinstance(cell, dict) and "0" in cell  # as pandas writes JSON by default
        hint = '; save the table with orient="records"' if by_columns else ""
        raise ValueError(f"must be text, not {json.dumps(cell)[:30]}{hint}")
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has half of a character, {text[error.start]!r}") from None
    return text


def as_label(cell: Any) -> str:
    """A spreadsheet or a data frame may have turned 1 into 1.0."""
    label = " ".join(as_text(cell).split())
    whole, point, fraction = label.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and set(fraction) == {"0"} else label


def as_json(cell: Any, kind: str = "an object") -> Any:
    """A CSV file must hold a list or an object as text."""
    try:
        return parse_json(cell) if isinstance(cell, str) else cell
    except ValueError as error:
        raise ValueError(f"must be {kind}, in JSON ({error})") from None


def as_list(cell: Any) -> list[Any]:
    value = [] if is_empty(cell) else as_json(cell, "a list") or []
    if not isinstance(value, list):
        raise ValueError("must be a list, in JSON")
    return value
