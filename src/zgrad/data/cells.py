"""From a table's cell, whatever its type, to the value that its column's role calls for."""

import json
import math
from typing import Any

from zgrad.data.rows import plain_name
from zgrad.formats.json_files import parse_json


def read_cell(role: str, cell: Any) -> Any:
    """A fault's message is to follow the column's name."""
    match role:
        case "label":
            return _label(cell)
        case "messages":
            return _messages(cell)
        case "tools":
            return _json_list(cell)
    return _text(cell)


def _text(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, list | dict):
        by_columns = isinstance(cell, dict) and "0" in cell  # as pandas writes JSON by default
        hint = '; save the table with orient="records"' if by_columns else ""
        raise ValueError(f"must be text, not {json.dumps(cell)[:30]}{hint}")
    text = cell if isinstance(cell, str) else json.dumps(cell)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"has half of a character, {text[error.start]!r}") from None
    return text


def _label(cell: Any) -> str:
    """A spreadsheet or a data frame may have turned 1 into 1.0."""
    label = " ".join(_text(cell).split())
    whole, point, fraction = label.partition(".")
    return whole if point and whole.lstrip("-").isdigit() and set(fraction) == {"0"} else label


def _json_list(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.strip():  # as a CSV file must hold one
        try:
            cell = parse_json(cell)
        except ValueError as error:
            raise ValueError(f"must be a list, in JSON ({error})") from None
    if not isinstance(cell := cell or [], list):
        raise ValueError("must be a list, in JSON")
    return cell


def _messages(cell: Any) -> list[dict[str, Any]]:
    messages = []
    for number, message in enumerate(_json_list(cell), 1):
        named = {plain_name(k): v for k, v in message.items()} if isinstance(message, dict) else {}
        if not isinstance(named.get("role"), str) or not named.keys() & {"content", "tool_calls"}:
            raise ValueError(f"has no role or no content in message {number}")
        role, content = plain_name(named["role"]), named.get("content")
        if role not in ("system", "developer", "user", "assistant", "tool", "ipython"):
            raise ValueError(
                f"has the role {role!r}; the roles are system, user, assistant and tool"
            )
        if named.get("weight") not in (None, 0, 1):
            raise ValueError(f"has a weight other than 0 or 1 in message {number}")
        if isinstance(content, list) and all(isinstance(x, dict) and "text" in x for x in content):
            content = "".join(_text(part["text"]) for part in content)
        messages.append({**named, "role": role, "content": _text(content)})
    return messages
