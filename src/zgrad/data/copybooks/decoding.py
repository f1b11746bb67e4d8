"""From a field's bytes in many records to a column's cells.

`raw` is always (bytes, records), so that each step runs along a whole row of it.
"""

import functools
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import EXACT_DIGITS, as_cells, whole_numbers
from zgrad.data.copybooks.fields import Field

_BAD = 0xFF  # in a table of digits or of signs
_PLUS, _MINUS = 0, 1
_EXACT_POWERS = 22  # of ten, in a float64
# By a packed number's last nibble, or by the zone of an EBCDIC digit.
_NIBBLE_SIGNS = np.array([_BAD] * 10 + [_PLUS, _MINUS, _PLUS, _MINUS, _PLUS, _PLUS], np.uint8)


class Decoded(NamedTuple):
    cells: Array
    is_bad: Array  # for each record
    # Text with control characters, which may be another view's number.
    is_odd: Array | np.bool_ | bool = False


class CodePage:
    """Tables with an entry for each byte."""

    def __init__(self, codec: str) -> None:
        self.codec, self.space = codec, " ".encode(codec)[0]
        self.is_ebcdic = self.space == 0x40
        self.characters = [bytes([n]).decode(codec, "replace") for n in range(256)]
        codes = np.array([ord(x[:1] or "\ufffd") for x in self.characters])
        self.ascii = np.where(codes == 0, ord(" "), np.minimum(codes, 0x80)).astype(np.uint8)
        self.is_control = np.array([unicodedata.category(chr(x)) == "Cc" and x > 0 for x in codes])
        self.zero = "0".encode(codec)[0]
        self.signs = self.table({"+": _PLUS, "-": _MINUS})
        # A digit that carries the sign, as its value plus 16 if it is negative.
        if self.is_ebcdic:
            zones, digits = np.divmod(np.arange(256), 16)
            is_valid = (zones >= 10) & (digits < 10)
            signed = np.where(is_valid, digits + 16 * (_NIBBLE_SIGNS[zones] == _MINUS), _BAD)
            self.signed_digits = signed.astype(np.uint8)
        else:  # as GnuCOBOL writes them, and as EBCDIC's become when a file is converted
            runs = {"0123456789": 0, "{ABCDEFGHI": 0, "pqrstuvwxy": 16, "}JKLMNOPQR": 16}
            self.signed_digits = self.table(
                {x: n + sign for run, sign in runs.items() for n, x in enumerate(run)}
            )

    def table(self, values: dict[str, int]) -> Array:
        return np.array([values.get(x, _BAD) for x in self.characters], np.uint8)


@functools.cache
def code_page(codec: str) -> CodePage:
    return CodePage(codec)


def decode(raw: Array, field: Field, page: CodePage) -> Decoded:
    if not field.is_national:
        return _DECODERS[field.storage](raw, field, page)
    raw = raw * ~_is_blank(raw, page)
    if field.storage == "text":
        return _each_text(raw, field, "utf-16-be")
    cells, is_bad, _ = _DECODERS[field.storage](raw[1::2], field, code_page("latin-1"))
    return Decoded(cells, is_bad | raw[::2].any(axis=0))


def _is_filled(raw: Array, *fillers: int) -> Array:
    """Whether each record's field is all one of those bytes."""
    same: Array = (raw[1:] == raw[0]).all(axis=0)
    same &= np.logical_or.reduce([raw[0] == filler for filler in fillers])
    return same


def _is_blank(raw: Array, page: CodePage) -> Array:
    """Spaces, low-values or high-values."""
    return _is_filled(raw, page.space, 0x00, 0xFF)


def _text(raw: Array, field: Field, page: CodePage) -> Decoded:
    raw = raw * ~_is_filled(raw, 0xFF)
    characters, is_odd = page.ascii.take(raw), page.is_control.take(raw).any(axis=0)
    if field.is_justified or characters.max() >= 0x80:
        return _each_text(raw, field, page.codec)._replace(is_odd=is_odd)
    is_padding = np.ones(raw.shape[1], bool)
    for row in characters[::-1]:
        is_padding &= row == ord(" ")
        if not is_padding.any():
            break
        row *= ~is_padding
    return Decoded(as_cells(characters.T), np.zeros(raw.shape[1], bool), is_odd)


def _each_text(raw: Array, field: Field, codec: str) -> Decoded:
    data, size = raw.T.tobytes(), len(raw)
    strip = str.strip if field.is_justified else str.rstrip
    pieces = (data[at : at + size].decode(codec, "replace") for at in range(0, len(data), size))
    texts = [strip(piece.replace("\0", " "), " ") for piece in pieces]
    is_bad = np.array(["\ufffd" in text for text in texts])
    return Decoded(np.array([text.encode() for text in texts], "S"), is_bad)


def _zoned(raw: Array, field: Field, page: CodePage) -> Decoded:
    at = 0 if field.sign == "leading" else -1
    text = np.delete(raw, at, 0) if field.has_sign_place else raw
    digits, signs = text - np.uint8(page.zero), np.zeros(raw.shape[1], np.uint8)
    if field.has_sign_place:
        signs = page.signs.take(raw[at])
    elif field.sign:
        signs, digits[at] = np.divmod(page.signed_digits.take(raw[at]), np.uint8(16))
    if (text[0] == page.space).any():  # spaces before the first digit stand for zeros
        digits[:-1] *= ~np.logical_and.accumulate(text[:-1] == page.space)
    is_bad = (digits > 9).any(axis=0) | (signs > _MINUS)
    return _decimal(raw, digits, signs == _MINUS, is_bad, field, page)


def _edited(raw: Array, field: Field, page: CodePage) -> Decoded:
    characters = page.ascii.take(raw)
    digits = characters[[n for n, x in enumerate(field.picture) if x == "9"]] - np.uint8(ord("0"))
    is_digit = digits < 10
    is_negative = (characters == ord("-")).any(axis=0)
    allowed = page.table(dict.fromkeys("0123456789 +-*$£€,./", 0)).take(raw) == 0
    if (ending := field.picture[-2:]) in ("CR", "DB"):
        is_credit = as_cells(characters[-2:].T) == ending.encode()
        allowed[-2:] |= is_credit
        is_negative |= is_credit
    is_bad = ~allowed.all(axis=0) | (is_digit[:-1] & ~is_digit[1:]).any(axis=0)
    if (point := field.picture.find(".")) >= 0:
        is_bad |= (characters[point] != ord(".")) & (characters[point] != ord(","))
    is_bad |= ~is_digit.any(axis=0) & (not field.blank_is_zero)
    return _decimal(raw, digits * is_digit, is_negative, is_bad, field, page)


def _packed(raw: Array, field: Field, page: CodePage) -> Decoded:
    nibbles = np.stack([raw >> 4, raw & 15], axis=1).reshape(2 * len(raw), -1)
    if not field.has_sign_place:  # so zeros and spaces are numbers too
        is_bad, is_blank = np.asarray((nibbles > 9).any(axis=0)), _is_filled(raw, 0xFF)
        return Decoded(_cells(nibbles, False, field.scale, is_bad), is_bad & ~is_blank)
    digits, signs = nibbles[:-1], _NIBBLE_SIGNS.take(nibbles[-1])
    is_bad = (digits > 9).any(axis=0) | (signs > (_MINUS if field.sign else _PLUS))
    is_bad |= digits[: -field.digits].any(axis=0)
    return _decimal(raw, digits, signs == _MINUS, is_bad, field, page)


def _decimal(
    raw: Array, digits: Array, is_negative: Array, is_bad: Array, field: Field, page: CodePage
) -> Decoded:
    if field.blank_is_zero:
        is_zero = _is_filled(raw, page.space)
        digits, is_bad = digits * ~is_zero, is_bad & ~is_zero
    cells = _cells(digits, is_negative, field.scale, is_bad)
    return Decoded(cells, is_bad & ~_is_blank(raw, page) if is_bad.any() else is_bad)


def _cells(digits: Array, is_negative: Array | bool, scale: int, is_missing: Array) -> Array:
    """Floats, unless some number has too many digits for one, as an account's may."""
    digits = np.pad(digits, [(max(scale - len(digits), 0), max(-scale, 0)), (0, 0)])
    scale = max(scale, 0)
    if scale <= _EXACT_POWERS and not (digits[:-EXACT_DIGITS].any(axis=0) & ~is_missing).any():
        values = whole_numbers(digits[-EXACT_DIGITS:]) / float(10**scale)
        return np.where(is_missing, np.nan, np.where(is_negative, 0 - values, values))
    text = digits + np.uint8(ord("0"))
    text = np.insert(text, len(text) - scale, ord("."), axis=0) if scale else text
    short = np.char.lstrip(as_cells(text.T), b"0")
    signed = np.char.add(np.where(is_negative, b"-", b""), np.where(short == b"", b"0", short))
    return np.where(is_missing, b"", signed)


def _bits(raw: Array, field: Field) -> Array:
    """As uint64, with a signed field's sign extended."""
    ordered = raw if field.order == ">" else raw[::-1]
    first = ordered[0].view(np.int8) if field.sign else ordered[0]
    bits: Array = first.astype(np.int64).view(np.uint64)
    for byte in ordered[1:]:
        bits = bits << np.uint64(8) | byte
    return bits


def _binary(raw: Array, field: Field, page: CodePage) -> Decoded:
    """Low-values are 0. Spaces and high-values are missing if they exceed the picture."""
    bits = _bits(raw, field)
    is_negative = (bits.view(np.int64) < 0) & bool(field.sign)
    size = np.where(is_negative, -bits, bits)
    is_missing = (size >= np.uint64(10**field.digits)) & _is_blank(raw, page) & bool(field.digits)
    if (size[~is_missing] < 10**EXACT_DIGITS).all() and field.scale >= 0:
        values = np.where(is_negative, bits.view(np.int64), size) / float(10**field.scale)
        cells = np.where(is_missing, np.nan, values)
    else:
        digits = [size // np.uint64(10**n) % np.uint64(10) for n in range(19, -1, -1)]
        cells = _cells(np.array(digits, np.uint8), is_negative, field.scale, is_missing)
    return Decoded(cells, np.zeros(len(bits), bool))


def _hex_float(raw: Array, field: Field, page: CodePage) -> Decoded:
    """A sign, a power of 16 in excess of 64, and a fraction."""
    power = 4 * ((raw[0] & 0x7F).astype(np.int32) - 64) - 8 * (field.size - 1)
    size = np.ldexp(_bits(raw[1:], field).astype(float), power)
    return _floats(np.where(raw[0] >= 0x80, 0 - size, size), raw, page)


def _ieee_float(raw: Array, field: Field, page: CodePage) -> Decoded:
    values = np.ascontiguousarray(raw.T).view(f"{field.order}f{field.size}")[:, 0]
    return _floats(values.astype(f"f{field.size}"), raw, page)


def _decimal_float(raw: Array, field: Field, page: CodePage) -> Decoded:
    """IEEE 754's decimal64 and decimal128, with a binary significand."""
    width, power_bits, bias = {8: (64, 10, 398), 16: (128, 14, 6176)}[field.size]

    def value(bits: int) -> float:
        if bits >> (width - 5) & 15 == 15:
            return np.nan
        is_large = bits >> (width - 3) & 3 == 3  # and then the significand's first bits are implied
        low = width - 1 - power_bits - 2 * is_large
        power, significand = bits >> low & (1 << power_bits) - 1, bits & (1 << low) - 1
        sign = "-" * (bits >> (width - 1))
        return float(f"{sign}{significand + (4 * is_large << low)}e{power - bias}")

    ordered = (raw if field.order == ">" else raw[::-1]).T
    return _floats(
        np.array([value(int.from_bytes(x.tobytes(), "big")) for x in ordered]), raw, page
    )


def _floats(values: Array, raw: Array, page: CodePage) -> Decoded:
    values[_is_filled(raw, page.space, 0xFF) | np.isnan(values)] = np.nan
    return Decoded(values, np.zeros(len(values), bool))


_DECODERS: dict[str, Callable[[Array, Field, CodePage], Decoded]] = {
    "text": _text,
    "zoned": _zoned,
    "edited": _edited,
    "packed": _packed,
    "binary": _binary,
    "hex float": _hex_float,
    "ieee float": _ieee_float,
    "decimal float": _decimal_float,
}
