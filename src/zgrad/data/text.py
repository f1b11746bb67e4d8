"""Reading text files as people save them, a piece at a time."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import ebcdic  # noqa: F401 (registers the code pages that Python lacks)

from zgrad.data.spool import PIECE_BYTES, Spool

MOST_ROW_CHARACTERS = 1 << 24
ROW_TOO_LONG = f"the row is longer than the limit of {MOST_ROW_CHARACTERS:,} characters"
_END_OF_FILE = b"\x1a"  # Ctrl-Z, which Windows' `copy` and some transfer programs append
# A NUL, or a byte that did not decode. A code page decodes any bytes at all, so there the sign is
# what EBCDIC's "a" and line end become in Latin-1, and ASCII's line end in EBCDIC.
_NOT_UNICODE, _NOT_CODE_PAGE = "[\0\ud800-\udfff]", "[\0\x15\x81\x8e\ud800-\udfff]"
_ADVICE = (
    "name its encoding with --encoding, such as utf-8, utf-16-le, cp1252 (Windows) or IBM-1047"
    " (EBCDIC); give records their --copybook, save a workbook as CSV, and unpack a zip archive"
)


class StoredText(NamedTuple):
    """A file's text, or part of that, as the UTF-8 from `start` to `stop` in a spool."""

    path: Path
    spool: Spool
    start: int
    stop: int

    def pieces(self) -> Iterator[str]:
        return codecs.iterdecode(self.spool.pieces(self.start, self.stop), "utf-8")

    def lines(self) -> Iterator[str]:
        """Without their ends. Each is a row, and within the limit on those."""
        count, rest, pieces = 0, "", self.pieces()
        while more := at_least(pieces, len(rest)):
            *whole, rest = (rest + more).split("\n")
            for number, line in enumerate([*whole, rest], count + 1):
                if len(line) > MOST_ROW_CHARACTERS:
                    raise ValueError(f"{self.path}, line {number}: {ROW_TOO_LONG}")
            count += len(whole)
            yield from whole
        if rest:
            yield rest

    def is_blank(self) -> bool:
        return all(map(str.isspace, self.pieces()))

    def length(self) -> int:
        """In characters."""
        return sum(map(len, self.pieces()))

    def cut(self, position: int) -> tuple["StoredText", "StoredText"]:
        """What comes before the character at `position`, and the rest."""
        offset = self.start
        for piece in self.pieces():
            offset += len(piece[:position].encode())
            if (position := position - len(piece)) <= 0:
                break
        return self._replace(stop=offset), self._replace(start=offset)


def at_least(pieces: Iterator[str], length: int) -> str:
    """The next piece, with as many more as make up `length`. Doubling so keeps a retry linear."""
    taken = []
    for piece in pieces:
        taken.append(piece)
        if piece and (length := length - len(piece)) <= 0:
            break
    return "".join(taken)


def unpacked(path: Path) -> Path:
    """The name that says what a file holds, which is its own less any .gz."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader | gzip.GzipFile]:
    """A browser may unpack a file and keep its name, so only the first bytes tell."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is a damaged gzip file: {error}") from None


def read_text(path: Path, encoding: str | None, spool: Spool, has_rows: bool = False) -> StoredText:
    """Add a file's text to `spool`, with Unix line ends. A byte-order mark overrides `encoding`.

    NEL, EBCDIC's line end, is one too, unless the file `has_rows` that end in line feeds.
    """
    start, line, codec = len(spool), 1, codec_name(encoding or "utf-8")
    with opened(path) as raw:
        marked = json.detect_encoding(raw.peek(4)[:4])
        if marked in ("utf-8-sig", "utf-16", "utf-32") or marked.startswith(codec):
            codec = marked
        wrong = re.compile(_NOT_UNICODE if codec.startswith("utf") else _NOT_CODE_PAGE)
        may_keep_nel, line_end = has_rows and "A".encode(codec) != b"\xc1", ""
        with io.TextIOWrapper(raw, codec, "surrogateescape", newline="") as file:
            try:
                while piece := file.read(PIECE_BYTES):
                    while piece.endswith("\r") and (more := file.read(len(piece))):
                        piece += more
                    if not line_end:
                        piece = piece.removeprefix("\ufeff")
                        keeps_nel = may_keep_nel and ("\n" in piece or "\x85" not in piece)
                        line_end = "\r\n?" if keeps_nel else "\r[\n\x85]?|\x85"
                    piece = re.sub(line_end, "\n", piece)
                    if fault := wrong.search(piece):
                        line += piece.count("\n", 0, fault.start())
                        raise UnicodeError(f"byte 0x{ord(fault[0]) % 256:02x}")
                    line += piece.count("\n")
                    spool.append(piece.encode())
            except UnicodeError as error:
                cause = f"this is not {codec} text ({getattr(error, 'reason', error)})"
                raise ValueError(f"{path}, line {line}: {cause}; {_ADVICE}") from None
    stop = len(spool)
    if has_rows and spool.read(max(start, stop - 1), stop) == _END_OF_FILE:
        stop -= 1
    return StoredText(path, spool, start, stop)


def codec_name(encoding: str) -> str:
    """Python's name for it. A code page goes by many, such as IBM-1047, ibm1047 and 1047."""
    name = re.sub(r"^(?:ibm|cp|ccsid|ebcdic)?[-_ ]?0*(\d+)$", r"cp\1", encoding.strip().lower())
    name = "cp037" if name == "cp37" else name
    try:
        "A".encode(name)  # which codecs that are not for text refuse
    except (LookupError, ValueError):
        raise ValueError(f"there is no text encoding called {encoding!r}; {_ADVICE}") from None
    return codecs.lookup(name).name
