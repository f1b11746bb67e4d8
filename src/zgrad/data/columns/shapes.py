"""Cells grouped by *shape*, which is a cell's text with a 9 for each digit.

A column of numbers or dates has few shapes. Python works out what each one means, and NumPy then
reads the digits of all its cells at once.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import MOST_PADDED_BYTES, as_cells, bytes_of, distinct, texts_of
from zgrad.data.rows import plain_name

UNREADABLE = np.inf
# No value, in any column: as R, pandas, databases and spreadsheets write it.
NO_VALUE = {"", "na", "n/a", "nan", "nat", "null", "(null)", "<na>", "\\n", "#n/a", "#nv"}
NO_VALUE |= {"#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
_NO_NUMBER = NO_VALUE | {"none", "nil", "missing", "n.a.", "#div/9!", "?", ".", "-", "--"}
_NO_NUMBER |= {"\N{EN DASH}", "\N{EM DASH}"}
_FULL_WIDTH = b"\xef\xbc"  # begins such a digit in UTF-8


@dataclass
class Signs:
    """What was seen while a column was read."""

    forms: set[str] = field(default_factory=set)  # that another convention would read differently
    units: set[str] = field(default_factory=set)
    has_codes: bool = False  # digits that begin with a zero, or too many for a number
    has_amounts: bool = False  # with a sign or a fraction


def by_shape(cells: Array) -> Iterator[tuple[str, Array, Array]]:
    """For each shape that has a value: its plain form, its rows, and their (digits, rows)."""
    if cells.dtype.kind == "O" or (
        bytes_of(cells).max() >= 0xEF and _FULL_WIDTH in cells.tobytes()
    ):
        texts = (unicodedata.normalize("NFKC", text).strip().encode() for text in texts_of(cells))
        cells = np.array([x if len(x) <= MOST_PADDED_BYTES else b"long text" for x in texts], "S")
    characters = bytes_of(cells)
    digits = characters - np.uint8(ord("0"))
    shapes, indices = distinct(as_cells(characters + (digits < 10) * (np.uint8(9) - digits)))
    order = np.argsort(indices.astype(np.min_scalar_type(len(shapes))), kind="stable")
    ends, digits = np.cumsum(np.bincount(indices)).tolist(), digits.take(order, axis=0)
    for shape, start, end in zip(shapes.tolist(), [0, *ends], ends, strict=False):
        if (plain := plain_name(shape.decode())) not in _NO_NUMBER:
            places = [n for n, byte in enumerate(shape) if byte == ord("9")]
            # A sign such as ² has become a digit in the plain form, and is none in the cell.
            is_plain = sum(map(str.isdigit, plain)) == len(places)
            yield (
                plain if is_plain else shape.decode(),
                order[start:end],
                digits[start:end].T[places],
            )
