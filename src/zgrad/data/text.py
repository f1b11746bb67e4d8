"""Reading text files as people save them."""

import codecs
from pathlib import Path

# UTF-32's little-endian mark begins with UTF-16's, so it must be tried first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_NEXT_LINE = "\x85"  # how EBCDIC ends a line


def read_text(path: Path, encoding: str | None = None, *, has_rows: bool = False) -> str:
    """A file's text, with Unix line ends. It is UTF-8 unless a BOM or `encoding` says otherwise.

    If it `has_rows` that end in line feeds, a NEL in it is a cell's text, and stays.
    """
    data = path.read_bytes()
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    name = encoding or marked
    try:
        text = data.decode(name)
    except LookupError:
        raise ValueError(f"there is no text encoding called {name!r}") from None
    except UnicodeDecodeError as error:
        line = _unix_lines(data[: error.start].decode(name, "replace")).count("\n") + 1
        raise ValueError(
            f"{path}, line {line}: byte 0x{data[error.start]:02x} is not valid {name};"
            " name the file's encoding with --encoding"
        ) from None
    is_ebcdic = "A".encode(name) == b"\xc1"
    keeps_nel = has_rows and "\n" in text and not is_ebcdic
    text = _unix_lines(text.removeprefix("\ufeff"), keeps_nel)
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise ValueError(
            f"{path}, line {line}: a NUL character; this is not text, or it needs an --encoding"
            " such as utf-16-le"
        )
    return text


def _unix_lines(text: str, keeps_nel: bool = False) -> str:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if keeps_nel else text.replace(_NEXT_LINE, "\n")
