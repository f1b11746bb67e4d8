"""Each kind of field, against IBM's examples and against encoders that are written here."""

import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zgrad.data.batches import texts_of
from zgrad.data.copybooks.decoding import code_page, decode
from zgrad.data.copybooks.layout import layout_of

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)
BAD = "refused"


def decoded(clauses, records, codec="cp037"):
    (item,) = layout_of(f"01 X {clauses}.", "ibm").fields()
    raw = np.frombuffer(b"".join(records), np.uint8).reshape(len(records), item.size).T
    cells, is_bad, _ = decode(raw, item.stored, code_page(codec))
    return [BAD if bad else text for text, bad in zip(texts_of(cells), is_bad, strict=True)]


# The values are those of "Examples: numeric data and internal representation", in IBM's
# Enterprise COBOL for z/OS 6.3 Programming Guide.
@pytest.mark.parametrize(
    ("clauses", "positive", "negative", "value"),
    [
        ("PIC S9999 DISPLAY", "F1F2F3C4", "F1F2F3D4", 1234),
        ("PIC 9999 DISPLAY", "F1F2F3F4", "", 1234),
        ("PIC 9999 NATIONAL", "0031003200330034", "", 1234),
        ("PIC S9999 SIGN LEADING", "C1F2F3F4", "D1F2F3F4", 1234),
        ("PIC S9999 SIGN LEADING SEPARATE", "4EF1F2F3F4", "60F1F2F3F4", 1234),
        ("PIC S9999 SIGN TRAILING SEPARATE", "F1F2F3F44E", "F1F2F3F460", 1234),
        (
            "PIC S9999 NATIONAL LEADING SEPARATE",
            "002B0031003200330034",
            "002D0031003200330034",
            1234,
        ),
        ("PIC S9999 BINARY", "04D2", "FB2E", 1234),
        ("PIC S9999 COMP-5", "3039", "CFC7", 12345),
        ("PIC 9999 COMP-5", "EA60", "", 60000),
        ("PIC S9999 PACKED-DECIMAL", "01234C", "01234D", 1234),
        ("PIC 9999 COMP-3", "01234F", "", 1234),
        ("COMP-1", "434D2000", "C34D2000", 1234),
        ("COMP-2", "434D200000000000", "C34D200000000000", 1234),
        ("PIC +9(2).9(2)E+99", "4EF1F24BF3F4C54EF0F2", "60F1F24BF3F4C54EF0F2", 1234),
    ],
)
def test_ibms_examples(clauses, positive, negative, value):
    records = [bytes.fromhex(text) for text in (positive, negative) if text]
    assert list(map(float, decoded(clauses, records))) == [value, -value][: len(records)]


def zoned(number, digits):
    text = f"{abs(number):0{digits}}".encode("cp037")
    return text[:-1] + bytes([text[-1] & (0xDF if number < 0 else 0xCF)])


def packed(number, digits):
    return bytes.fromhex(f"{abs(number):0{digits | 1}}{'D' if number < 0 else 'C'}")


def binary(number, digits):
    return number.to_bytes(2 if digits < 5 else 4 if digits < 10 else 8, "big", signed=True)


@quick
@given(st.data())
@pytest.mark.parametrize(
    ("usage", "encode", "most"), [("", zoned, 31), ("COMP-3", packed, 31), ("COMP", binary, 18)]
)
def test_decimals_of_any_size_and_scale_are_exact(usage, encode, most, data):
    digits = data.draw(st.integers(1, most))
    scale = data.draw(st.integers(0, digits))
    numbers = data.draw(st.lists(st.integers(1 - 10**digits, 10**digits - 1), min_size=1))
    picture = f"S{'9' * (digits - scale)}V{'9' * scale}"
    cells = decoded(f"PIC {picture} {usage}", [encode(number, digits) for number in numbers])
    assert list(map(Decimal, cells)) == [Decimal(f"{number}e-{scale}") for number in numbers]


@quick
@given(st.lists(st.binary(min_size=8, max_size=8), min_size=1), st.sampled_from([4, 8]))
def test_any_hexadecimal_float(records, size):
    records = [x[:size] for x in records if set(x[:size]) not in ({0x40}, {0xFF})] or [bytes(size)]
    for raw, cell in zip(records, decoded(f"COMP-{size // 4}", records), strict=True):
        fraction = Fraction(int.from_bytes(raw[1:], "big"), 256 ** (size - 1))
        magnitude = float(fraction * Fraction(16) ** (raw[0] % 128 - 64))
        assert float(cell) == math.copysign(magnitude, 127.5 - raw[0])


@quick
@given(st.integers(-999, 999), st.integers(0, 2), st.integers(0, 255))
def test_a_changed_byte_is_refused_unless_it_is_a_digit(number, place, byte):
    raw = bytearray(zoned(number, 3))
    raw[place] = byte
    is_digit = byte % 16 < 10 and byte >= (0xA0 if place == 2 else 0xF0)
    assert (decoded("PIC S999", [raw]) != [BAD]) == (is_digit or (place, byte) == (0, 0x40))
    raw = bytearray(packed(number, 5))
    raw[place] = byte
    is_valid = raw.hex()[:-1].isdigit() and raw.hex()[-1].isalpha()
    assert (decoded("PIC S9(5) COMP-3", [raw]) != [BAD]) == (is_valid or not any(raw))


@quick
@given(st.lists(st.text("aZ9 [äß€", max_size=6), min_size=1))
@pytest.mark.parametrize("codec", ["cp1140", "cp1141", "cp1252"])
def test_text(codec, texts):
    expected = [text.rstrip() for text in texts]
    assert decoded("PIC X(6)", [x.ljust(6).encode(codec) for x in texts], codec) == expected
    assert decoded("PIC N(6)", [x.ljust(6).encode("utf-16-be") for x in texts], codec) == expected


@pytest.mark.parametrize(
    ("clauses", "expected"),
    [
        ("PIC X(4)", ["", "", ""]),
        ("PIC N(2)", ["", "", ""]),
        ("PIC S9(4)", ["", "", ""]),
        ("PIC 99 NATIONAL", ["", "", ""]),
        ("PIC S9(7) COMP-3", ["", "", ""]),
        ("PIC Z9.9", ["", "", ""]),
        ("PIC 9(4) BLANK WHEN ZERO", ["0", "", ""]),
        ("PIC 9(9) COMP", ["", "0", ""]),
        ("PIC S9(9) COMP", ["", "0", "-1"]),
        ("COMP-1", ["", "0", ""]),
    ],
)
def test_spaces_low_values_and_high_values(clauses, expected):
    assert decoded(clauses, [b"\x40" * 4, bytes(4), b"\xff" * 4]) == expected


@pytest.mark.parametrize(
    ("clauses", "raw", "expected"),
    [
        ("PIC S99PP COMP-3", "012D", "-1200"),
        ("PIC S99PP COMP", "FFF4", "-1200"),
        ("PIC VPP99 COMP-3", "012F", "0.0012"),
        ("PIC 999", "F1F2C3", BAD),
        ("PIC 999 COMP-3", "123D", BAD),
        ("PIC S99 COMP-3", "123C", BAD),
        ("PIC S99 LEADING SEPARATE", "40F1F2", BAD),
        ("PIC ZZ9.9", "F140F24BF3", BAD),
        ("PIC ZZ9.9", "40C1F24BF3", BAD),
        ("PIC Z.ZZ9,99", "F14BF2F3F46BF5F0", "1234.5"),
        ("PIC ZZ9,9-", "4040F16BF560", "-1.5"),
        ("PIC Z,ZZ9-", "F16BF2F3F460", "-1234"),
    ],
)
def test_signs_and_editing(clauses, raw, expected):
    assert decoded(clauses, [bytes.fromhex(raw)]) == [expected]
