"""Cells that hold a list of texts, which a CSV file must spell out."""

import ast
import re
from contextlib import suppress
from typing import Any

from zgrad.data.cells import as_text
from zgrad.formats.json_files import parse_json

_ITEM = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*"|-?\d+(?![\d.])"""
_PRINTED = re.compile(rf"\[\s*(?:(?:{_ITEM})\s*(?:,\s*)?)*\]")  # by Python, or by NumPy


def as_list_or_text(cell: Any) -> list[str] | str:
    """A list, also one that is written in JSON or as pandas saves it; or else the cell's text."""
    if isinstance(cell, str) and (text := cell.strip()).startswith("["):
        with suppress(ValueError):
            cell = parse_json(text)
        if isinstance(cell, str) and _PRINTED.fullmatch(text):
            with suppress(SyntaxError):
                cell = [ast.literal_eval(item) for item in re.findall(_ITEM, text)]
    return list(map(as_text, cell)) if isinstance(cell, list) else as_text(cell)


def as_words(cell: Any) -> list[str]:
    """A list, or a text with spaces between the items."""
    items = as_list_or_text(cell)
    return items.split() if isinstance(items, str) else items
