"""Which encoding a text file has. The EBCDIC code pages that Python lacks are here too."""

import codecs
import re
import string
from collections.abc import Callable
from typing import NamedTuple

# UTF-32's little-endian mark begins with UTF-16's, so it must be tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# Each is one of Python's code pages, with some characters in place of others.
_DERIVED_PAGES = {
    "cp1047": ("cp037", str.maketrans("^¬[Ý]¨", "¬^Ý[¨]")),
    "cp1141": ("cp273", str.maketrans("¤‾", "€¯")),
    "cp1148": ("cp500", str.maketrans("¤", "€")),
}
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive; save the sheet as CSV, or unpack it",
    b"\xd0\xcf\x11\xe0": "a workbook or another Office file; save it as CSV or as text",
    b"\x1f\x8b": "compressed with gzip; unpack it",
    b"PAR1\x15": "a Parquet file; save it as JSON Lines or CSV",
}
_USUAL_EBCDIC = f"{string.printable}\x85".encode("cp037")


class Charset(NamedTuple):
    name: str
    decode: Callable[[bytes, bool], str]  # a file's next piece, and whether that is its last
    is_ebcdic: bool


def charset_of(head: bytes, encoding: str | None) -> Charset:
    """For a file that starts with `head`: what its mark says, or else `encoding`, or UTF-8."""
    name = _codec_name(encoding or "utf-8")
    for mark, marked in _MARKS.items():
        if head.startswith(mark):
            return _charset(marked)
    for magic, what in _NOT_TEXT.items():
        if head.startswith(magic):
            raise ValueError(f"it is {what}")
    if name in ("utf-16", "utf-32"):  # with no mark, Python would take this host's byte order
        width = int(name[4:]) // 8
        name += "-be" if head[::width].count(0) > head[width - 1 :: width].count(0) else "-le"

    # A code page takes any bytes at all, so that a wrong one would give nonsense and no error.
    charset = _charset(name)
    if charset.is_ebcdic and b"\n" in head and _is_utf8(head):
        raise ValueError(f"it looks like ASCII or UTF-8, not EBCDIC; leave out --encoding {name}")
    if name in ("utf-8", "ascii", "iso8859-1", "iso8859-15", "cp1252") and _is_like_ebcdic(head):
        raise ValueError(
            "it looks like EBCDIC; name its code page with --encoding, such as IBM-1047 (usual on"
            " z/OS), IBM-037, IBM-500 or IBM-1140"
        )
    return charset


def _codec_name(encoding: str) -> str:
    numbered = re.fullmatch(r"(?:ibm|cp|ccsid|ebcdic)?[-_ ]?(\d{1,5})", encoding.strip().lower())
    name = f"cp{int(numbered[1]):03}" if numbered else encoding
    if name in _DERIVED_PAGES:
        return name
    for candidate in (name, encoding):
        try:
            "A".encode(candidate)  # which codecs that are not for text refuse
            return codecs.lookup(candidate).name
        except (LookupError, ValueError):
            continue
    raise ValueError(
        f"there is no text encoding called {encoding!r}; some are utf-8, utf-16-le, cp1252, and"
        " EBCDIC's IBM-1047 and IBM-037"
    )


def _charset(name: str) -> Charset:
    if name not in _DERIVED_PAGES:
        decoder = codecs.getincrementaldecoder(name)()
        return Charset(name, decoder.decode, is_ebcdic="A".encode(name) == b"\xc1")
    base, changes = _DERIVED_PAGES[name]
    table = bytes(range(256)).decode(base).translate(changes)
    return Charset(name, lambda data, _: data.decode("latin-1").translate(table), is_ebcdic=True)


def _is_utf8(head: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return True


def _is_like_ebcdic(head: bytes) -> bool:
    """ASCII's spaces and line ends are absent, and nearly all is what EBCDIC writes English in."""
    if b" " in head or b"\n" in head or _is_utf8(head):
        return False
    return len(head.translate(None, _USUAL_EBCDIC)) <= len(head) // 8
