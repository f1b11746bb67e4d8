"""Numbers as people write them: with either decimal mark, thousands, signs and currencies."""

import functools
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import EXACT_DIGITS, as_cells, whole_numbers
from zgrad.data.columns.shapes import UNREADABLE, Signs, by_shape

POINTS = (".", ",")
_SYMBOLS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "円": "¥", "inr": "₹"}
_CURRENCIES = {"aud", "brl", "cad", "chf", "cny", "czk", "dkk", "hkd", "huf", "mxn", "nok", "nzd"}
_CURRENCIES |= {"pln", "sek", "sgd", "zar", "kr", "kr.", "fr.", "rs", "rs.", "zł", "kč"}
_AROUND = re.compile(r"([^9]*?)([.,]?9(?:[9.,' ]*9)?[.,]?)(e[-+]?9{1,3})?([^9]*)")
_MARKS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")


class _Form(NamedTuple):
    sign: int
    decimals: int
    exponent: str  # its shape
    unit: str
    marks: frozenset[str]  # of POINTS
    is_grouped: bool


def is_currency(unit: str) -> bool:
    return unit in _CURRENCIES or (
        len(unit) < 4 and any(unicodedata.category(x) == "Sc" for x in unit)
    )


def read_numbers(cells: Array, point: str, signs: Signs) -> Array:
    """Float64, with NaN where there is no value, and UNREADABLE where there is no number."""
    if cells.dtype.kind == "f":
        return np.where(np.isinf(cells), UNREADABLE, cells).astype(float, copy=False)
    if cells.dtype.kind == "M":
        return np.where(np.isnat(cells), np.nan, UNREADABLE)
    values = np.full(len(cells), np.nan)
    for shape, rows, digits in by_shape(cells):
        if (form := _form(shape, point)) is None:
            values[rows] = UNREADABLE
            continue
        read = form.sign * _magnitudes(digits, form) + 0.0  # which makes 0 of -0
        if form.is_grouped:
            read[digits[0] == 0] = UNREADABLE  # 0,125 is no thousand
        values[rows] = read
        signs.forms |= form.marks
        signs.units.add(form.unit)
        if shape.strip("9"):
            signs.has_amounts = True
        elif len(digits) > EXACT_DIGITS or (len(digits) > 1 and not digits[0].all()):
            signs.has_codes = True
    return values


def _magnitudes(digits: Array, form: _Form) -> Array:
    """Rounded once, so that every spelling of a number gives the same float."""
    count, scale = len(digits) - form.exponent.count("9"), form.decimals + 2 * (form.unit == "%")
    if count <= EXACT_DIGITS and not form.exponent:
        return whole_numbers(digits) / float(10**scale)
    powers = whole_numbers(digits[count:]) * (-1 if "-" in form.exponent else 1) - scale
    tail = [np.full_like(powers, ord("e")), np.where(powers < 0, ord("-"), ord("+"))]
    tail += [abs(powers) // 10**n % 10 + ord("0") for n in (3, 2, 1, 0)]
    text = np.concatenate([digits[:count] + np.uint8(ord("0")), np.array(tail, np.uint8)])
    with np.errstate(over="ignore"):
        return as_cells(text.T).astype(float)


@functools.lru_cache(4096)
def _form(shape: str, point: str) -> _Form | None:
    if not (parts := _AROUND.fullmatch(shape.translate(_MARKS))):
        return None
    before, number, exponent, after = parts.groups("")
    whole, _, fraction = number.partition(point)
    # Thousands, or India's lakhs.
    grouped = re.fullmatch(r"9{1,3}([.,' ])(?:999\1)*999|9{1,2},(?:99,)+999", whole)
    if fraction.strip("9") or (whole.strip("9") and not grouped):
        return None
    sign = re.sub(r"[^-+()]", "", f"{before}{after}")
    prefix, suffix = (text.strip("-+() ") for text in (before, after))
    unit = _SYMBOLS.get(prefix or suffix, prefix or suffix)
    is_unit = is_currency(unit) or unit == "%" or (not prefix and re.fullmatch(r"\S{0,12}", unit))
    if sign not in ("", "+", "-", "()") or (prefix and suffix) or not is_unit:
        return None
    if sign and suffix and suffix != "%" and not is_currency(unit) and before != sign:
        return None  # as in 3-door, or 1 (low)
    marks = frozenset(POINTS).intersection(number)
    return _Form(
        -1 if sign in ("-", "()") else 1, len(fraction), exponent, unit, marks, bool(grouped)
    )
