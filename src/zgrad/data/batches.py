"""A batch of a table's rows, held by column.

A column's *cells* are an array of floats, of `datetime64`, or of UTF-8 text. Text has the dtype
"S", or is an array of `bytes` objects if one is so long that padding the others would be wasteful.
"""

import datetime
import json
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends.storage import Array

BATCH_CELLS = 1 << 20
MOST_PADDED_BYTES = 64
EXACT_DIGITS = 15  # that a float64 always holds
_NO_VALUE = ("NoneType", "NAType", "NaTType", "MaskedConstant")  # Python's, pandas' and NumPy's


class Batch(NamedTuple):
    names: Sequence[str]
    columns: Sequence[Array]
    numbers: Array  # of the rows, from 1 under the header, where a sheet's empty rows count too
    lines: Array  # where the user finds each row
    place: str  # what goes before such a line in a message, such as "claims.csv, line"
    delimiter: str = ""
    categorical: Collection[str] = ()  # as the source declares


def batch_rows(width: int) -> int:
    return min(max(BATCH_CELLS // max(width, 1), 256), 1 << 16)


def text_cells(texts: Sequence[bytes]) -> Array:
    return np.array(texts, "S" if max(map(len, texts), default=0) <= MOST_PADDED_BYTES else object)


def cells_of(values: Any) -> Array:
    """From an array of any dtype, or from a sequence of Python's values."""
    if isinstance(values, np.ndarray):
        if values.dtype.kind in "fM":
            return values
        if values.dtype.kind in "iu":
            cells = values.astype(float)
            return cells if (abs(cells) < 10**EXACT_DIGITS).all() else values.astype("S")
        if values.dtype.kind == "b":
            return np.where(values, b"true", b"false")
        if values.dtype.kind == "c":
            raise ValueError("a table cannot hold complex numbers")
        values = (values / np.timedelta64(1, "s") if values.dtype.kind == "m" else values).tolist()
    kinds = set(map(type, values))
    if kinds == {str}:
        return text_cells([value.encode(errors="replace") for value in values])
    if kinds <= {int, float, type(None)} and not any(
        type(value) is int and abs(value) >= 10**EXACT_DIGITS for value in values
    ):
        return np.array(values, float)
    return text_cells([_spelled(value).encode(errors="replace") for value in values])


def _spelled(value: Any) -> str:
    if isinstance(value, str):
        return value
    if type(value).__name__ in _NO_VALUE:
        return ""
    if isinstance(value, bool | np.bool_ | list | dict):
        return json.dumps(bool(value) if isinstance(value, np.bool_) else value, default=str)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float | np.floating) or type(value).__name__ == "Decimal":
        text = number_text(value)
        return text + "0" * (text[-4:-3] == ".")  # or 1.234 might be taken for a thousand
    return str(value)


def number_text(number: Any) -> str:
    return "" if math.isnan(number) else str(number).removesuffix(".0")


def texts_of(cells: Array) -> list[str]:
    if cells.dtype.kind == "f":
        return [number_text(number) for number in cells]
    if cells.dtype.kind == "M":
        return ["" if x == "NaT" else x for x in np.datetime_as_string(cells, "auto").tolist()]
    return [cell.decode() for cell in cells.tolist()]


def bytes_of(cells: Array) -> Array:
    """Cells of a fixed width as (cells, bytes)."""
    return np.ascontiguousarray(cells).view(np.uint8).reshape(len(cells), cells.itemsize)


def as_cells(rows: Array) -> Array:
    """The reverse of `bytes_of`, for text."""
    return np.ascontiguousarray(rows).view(f"S{rows.shape[1]}")[:, 0]


def whole_numbers(digits: Array) -> Array:
    """From (digits, rows), as floats."""
    values = np.zeros(digits.shape[1])
    for digit in digits:
        values *= 10
        values += digit
    return values


def no_value(cells: Array) -> Array:
    """What a cell of their type holds if it is blank."""
    return np.array({"f": np.nan, "M": "NaT"}.get(cells.dtype.kind, b""), cells.dtype)


def distinct(cells: Array) -> tuple[Array, Array]:
    """The different cells in no particular order, and for each cell its index among those."""
    if cells.dtype.kind == "O":
        return np.unique(cells, return_inverse=True)
    # Sorting text is slow, so cells meet in a hash table, and only those that collide are sorted.
    padded = cells.astype(f"S{-(-cells.itemsize // 8) * 8}") if cells.dtype.kind == "S" else cells
    words = bytes_of(padded).view(f"u{min(padded.itemsize, 8)}").T
    hashes = np.zeros(len(cells), np.uint64)
    for word in words:
        hashes = (hashes ^ word ^ (hashes >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    bits = min(len(cells).bit_length() + 1, 15)
    slots = (hashes >> np.uint64(64 - bits)).astype(np.intp)
    owners = np.full(1 << bits, -1)
    owners[slots] = np.arange(len(cells))
    taken = np.flatnonzero(owners >= 0)
    firsts = owners[taken]
    owners[taken] = np.arange(len(taken))
    indices = owners[slots]
    collides = np.logical_or.reduce([word != word[firsts][indices] for word in words])
    others, their_indices = np.unique(cells[collides], return_inverse=True)
    indices[collides] = their_indices + len(firsts)
    return np.concatenate([cells[firsts], others]), indices
