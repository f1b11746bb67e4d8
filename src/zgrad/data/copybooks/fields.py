"""How one field is stored, from its picture, its usage and the compiler that wrote it."""

import math
import re
from typing import Literal, NamedTuple

from zgrad.data.copybooks.grammar import CopybookError, Entry
from zgrad.data.reading import Cobol

MOST_RECORD_BYTES = 1 << 20
_MOST_DIGITS = 38
_INTEGER_BYTES = {"BINARY-CHAR": 1, "BINARY-SHORT": 2, "BINARY-LONG": 4, "BINARY-DOUBLE": 8}
_FLOAT_BYTES = {"COMP-1": 4, "COMP-2": 8, "FLOAT-DECIMAL-16": 8, "FLOAT-DECIMAL-34": 16}

Storage = Literal[
    "text",
    "zoned",
    "edited",
    "packed",
    "binary",
    "hex float",
    "ieee float",
    "decimal float",
    "skip",
]


class Field(NamedTuple):
    storage: Storage
    size: int  # in bytes
    digits: int = 0  # 0 in a binary field that may use all its bits
    scale: int = 0  # the digits after the implied point; negative for a P before it
    sign: str = ""  # "leading" or "trailing", if it has one
    has_sign_place: bool = False  # a byte of its own if zoned, and a nibble if packed
    order: Literal[">", "<"] = ">"
    picture: str = ""  # of an edited field, with a symbol for each byte
    is_national: bool = False  # with two bytes for a character
    blank_is_zero: bool = False
    is_justified: bool = False
    alignment: int = 1

    @property
    def has_characters(self) -> bool:
        """In the records' code page."""
        return self.storage in ("text", "zoned", "edited") and not self.is_national


def field_of(entry: Entry, usage: str, flags: set[str], cobol: Cobol | None) -> Field:
    """`usage` and `flags` include those of its groups. `cobol` is None if it is not known."""

    def compiler() -> Cobol:
        if cobol is None:
            raise CopybookError(
                entry.line,
                f"compilers differ in how they store {entry.name or 'FILLER'}; name the one that"
                " wrote the records, as in --cobol ibm or --cobol gnucobol",
            )
        return cobol

    def native() -> Literal[">", "<"]:
        return "<" if compiler() in ("gnucobol", "gnucobol-ibm") else ">"

    if usage in _INTEGER_BYTES:
        sign = "" if "UNSIGNED" in flags else "leading"
        field = Field("binary", _INTEGER_BYTES[usage], sign=sign, order=native())
    elif usage in _FLOAT_BYTES:
        storage: Storage = "hex float" if compiler() == "ibm" else "ieee float"
        storage = "decimal float" if "DECIMAL" in usage else storage
        field = Field(storage, _FLOAT_BYTES[usage], order=native())
    elif usage == "POINTER":
        field = Field("skip", 4 if compiler() == "ibm" else 8)
    elif usage in ("COMP", "COMP-5", "COMP-X"):
        field = _binary(entry, usage)
        if field.size == 1 and usage != "COMP-X":
            is_halfword = compiler() == "ibm" or (usage == "COMP" and "ibm" in compiler())
            field = field._replace(size=1 + is_halfword)
        if usage == "COMP-5":
            field = field._replace(order=native())
    elif usage in ("COMP-3", "COMP-6"):
        field = _numeric(entry, "packed")
        has_place = usage == "COMP-3" or bool(field.sign)
        return field._replace(size=(field.digits + has_place + 1) // 2, has_sign_place=has_place)
    else:
        return _displayed(entry, usage, flags)
    if "SYNC" in flags and usage != "COMP-X":
        is_on_word = field.storage == "binary" and field.size == 8 and compiler() == "ibm"
        field = field._replace(alignment=4 if is_on_word else field.size)
    return field


def _symbols(entry: Entry) -> str:
    """The picture, with 9(3) as 999."""
    if not entry.picture:
        raise CopybookError(entry.line, f"{entry.name or 'FILLER'} has no PIC and no fields")
    repeats = re.findall(r"([^()])(?:\(([0-9]{1,9})\))?|(.)", entry.picture)
    counts = [int(count or 1) for _, count, _ in repeats]
    if any(stray for _, _, stray in repeats) or 0 in counts:
        raise CopybookError(entry.line, f"the picture {entry.picture[:30]} is not valid")
    if sum(counts) > MOST_RECORD_BYTES:
        raise CopybookError(entry.line, f"a record may have at most {MOST_RECORD_BYTES:,} bytes")
    return "".join(symbol * count for (symbol, _, _), count in zip(repeats, counts, strict=True))


def _numeric(entry: Entry, storage: Storage) -> Field:
    symbols = _symbols(entry)
    if len(symbols) > _MOST_DIGITS + 2 or not re.fullmatch(
        r"S?(9+V?9*|V9+|V?P+9+|9+P+V?)", symbols
    ):
        raise CopybookError(entry.line, f"the picture {entry.picture[:30]} is not a number's")
    places, digits = symbols.strip("S"), symbols.count("9")
    if "P" in places:
        scale = -places.count("P") if places[0] == "9" else digits + places.count("P")
    else:
        scale = len(places.partition("V")[2])
    return Field(storage, digits, digits, scale, "trailing" if "S" in symbols else "")


def _binary(entry: Entry, usage: str) -> Field:
    if usage != "COMP" and re.fullmatch("X{1,8}", symbols := _symbols(entry)):
        return Field("binary", len(symbols))
    field = _numeric(entry, "binary")
    if field.digits > 18 + (usage == "COMP-X"):
        raise CopybookError(entry.line, "a binary field may have at most 18 digits")
    if usage == "COMP-X":
        size = math.ceil(((10**field.digits - 1).bit_length() + bool(field.sign)) / 8)
    else:
        size = next(n for n, most in ((1, 2), (2, 4), (4, 9), (8, 18)) if field.digits <= most)
    return field._replace(size=size, digits=field.digits * (usage == "COMP"))


def _displayed(entry: Entry, usage: str, flags: set[str]) -> Field:
    symbols = _symbols(entry)
    is_date = re.fullmatch("[9/]*/[9/]*", symbols)
    if re.fullmatch("[XAN9B0/]+", symbols) and (is_date or symbols.strip("9B0/")):
        field = Field("text", len(symbols), is_justified="JUST" in flags)
    elif re.fullmatch(r"[-+]9*[.,]9*E\+99", symbols):
        field = Field("text", len(symbols))
    elif not symbols.strip("S9VP"):
        field = _numeric(entry, "zoned")
        if field.sign:
            sign, is_apart = "leading" if "LEADING" in flags else "trailing", "SEPARATE" in flags
            field = field._replace(size=field.size + is_apart, sign=sign, has_sign_place=is_apart)
    elif len(symbols) < 2 * _MOST_DIGITS and re.fullmatch(r"[-+9Z*$£€B0/,.V]+(CR|DB)?", symbols):
        field = _edited(symbols)
    else:
        raise CopybookError(entry.line, f"zgrad cannot read the picture {entry.picture[:30]}")
    is_national = usage == "NATIONAL" or "N" in symbols
    return field._replace(
        size=field.size * (1 + is_national),
        is_national=is_national,
        blank_is_zero=field.blank_is_zero or "BLANK" in flags,
    )


def _edited(symbols: str) -> Field:
    """In its picture, a 9 stands wherever a digit can."""
    # With DECIMAL-POINT IS COMMA, the last mark is a comma that no group of thousands explains.
    is_last = symbols.rfind(",") > symbols.rfind(".")
    if is_last and ("." in symbols or not re.search(r",.{3}(V.*|B?([-+]|CR|DB))?$", symbols)):
        symbols = symbols.translate(str.maketrans(".,", ",."))
    floating = "".join(sign for sign in "$£€+-" if symbols.count(sign) > 1)
    places = re.sub(f"[{re.escape('Z*' + floating)}]", "9", symbols)
    return Field(
        "edited",
        len(symbols.replace("V", "")),
        scale=re.split("[.V]", places + ".")[1].count("9"),
        picture=places.replace("V", ""),
        blank_is_zero="9" not in symbols,
    )
