"""Reading text files as people save them, a piece at a time."""

import codecs
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from zgrad.data.charsets import Charset, charset_of
from zgrad.data.spool import PIECE_BYTES, Spool

MOST_ROW_CHARACTERS = 1 << 24
ROW_TOO_LONG = f"the row is longer than the limit of {MOST_ROW_CHARACTERS:,} characters"
_NEXT_LINE = "\x85"  # how EBCDIC ends a line
_END_OF_FILE = b"\x1a"  # Ctrl-Z, which Windows' `copy` and some transfer programs append
_NUL = "a NUL character; this is not text, or it needs an --encoding such as utf-16-le"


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


def read_text(
    path: Path, encoding: str | None, spool: Spool, *, has_rows: bool = False
) -> StoredText:
    """Add a file's text to `spool`, with Unix line ends. `charset_of` says how it is decoded.

    If it `has_rows` that end in line feeds, a NEL in it is a cell's text, and stays.
    """
    start = len(spool)
    with path.open("rb") as file:
        head = file.read(PIECE_BYTES)
        try:
            charset = charset_of(head, encoding)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        data = itertools.chain([head], iter(functools.partial(file.read, PIECE_BYTES), b""))
        line = 1
        try:
            for piece in _unix_lines(_decoded(data, charset), has_rows and not charset.is_ebcdic):
                text, nul, _ = piece.partition("\0")
                line += text.count("\n")
                if nul:
                    raise ValueError(_NUL)
                spool.append(text.encode())
        except ValueError as error:
            raise ValueError(f"{path}, line {line}: {error}") from None
    stop = len(spool)
    if has_rows and spool.read(max(start, stop - 1), stop) == _END_OF_FILE:
        stop -= 1
    return StoredText(path, spool, start, stop)


def read_joined(files: Iterable[str], encoding: str | None) -> Spool:
    """The files' text as UTF-8, with a line end between each and the next."""
    spool = Spool()
    for number, file in enumerate(files):
        if number:
            spool.append(b"\n")
        read_text(Path(file), encoding, spool)
    return spool


def _unix_lines(pieces: Iterator[str], may_keep_nel: bool) -> Iterator[str]:
    first = next(pieces).removeprefix("\ufeff")
    keeps_nel = may_keep_nel and ("\n" in first or _NEXT_LINE not in first)
    after_return = False
    for piece in filter(None, itertools.chain([first], pieces)):
        text = piece.removeprefix("\n") if after_return else piece
        after_return = piece.endswith("\r")
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        yield text if keeps_nel else text.replace(_NEXT_LINE, "\n")


def _decoded(pieces: Iterable[bytes], charset: Charset) -> Iterator[str]:
    """Before a fault comes the text that leads up to it, so that its line can be counted."""
    try:
        for piece in pieces:
            yield charset.decode(piece, False)
        yield charset.decode(b"", True)
    except UnicodeDecodeError as error:
        yield error.object[: error.start].decode(charset.name, "replace")
        raise ValueError(
            f"byte 0x{error.object[error.start]:02x} is not valid {charset.name}; name the file's"
            " encoding with --encoding, such as cp1252 for a file from Windows"
        ) from None
