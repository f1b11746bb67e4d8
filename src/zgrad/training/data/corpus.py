"""The bytes of some text, for a model that learns from scratch."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.cells import as_text
from zgrad.data.layouts import Layout, RowReader
from zgrad.data.records import Data, files_and_rows, given_records
from zgrad.data.spool import Spool
from zgrad.data.text import StoredText, read_text

_ROW = Layout({"text": as_text})
_FEWEST_BYTES = 20  # whose last tenth still holds a byte and its successor


def _read_joined(files: Sequence[str], encoding: str | None) -> list[StoredText]:
    """The files' texts, which lie in one spool as UTF-8, with a line end between each two."""
    spool, texts = Spool(), list[StoredText]()
    for file in files:
        spool.append(b"\n" * bool(texts))
        texts.append(read_text(Path(file), encoding, spool))
    return texts


def read_texts(data: Data | None, encoding: str | None) -> list[StoredText]:
    """Of files, of rows that have a `text`, or else of Python's own manual."""
    from pydoc_data.topics import topics

    files, rows = files_and_rows(data)
    if files:
        return _read_joined(files, encoding)
    if encoding:
        raise ValueError(
            "--encoding does not apply: the run reads no file, and needs --data for it"
        )
    texts = (x.values["text"] for x in given_records(rows, RowReader([_ROW], {})))
    spool = Spool()
    spool.append("\n".join(texts if rows else topics.values()).encode())
    return [StoredText(Path("data"), spool, 0, len(spool))]


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def _split(texts: Sequence[StoredText]) -> list[Array]:
    """All but the last tenth, and that. A file's copies lose what is held out of the file."""
    originals: dict[str, StoredText] = {}
    keys = (_digest("".join(x.casefold().split()).encode() for x in t.pieces()) for t in texts)
    given = [originals.setdefault(key, text) for key, text in zip(keys, texts, strict=True)]
    tokens = texts[0].spool.mapped("uint8")
    if all(
        original is text or text.is_blank() for original, text in zip(given, texts, strict=True)
    ):
        return np.split(tokens, [-(len(tokens) // 10)])
    training, validation, cuts = Spool(), Spool(), {}
    left = sum(text.stop - text.start for text in originals.values()) * 9 // 10
    for text in originals.values():
        cuts[text] = min(text.stop + 1, text.start + max(left, 0))
        validation.append(tokens[cuts[text] : text.stop + 1].tobytes())
        left -= text.stop - text.start
    for text in given:
        training.append(tokens[text.start : cuts[text]].tobytes())
    return [training.mapped("uint8"), validation.mapped("uint8")]


class Corpus:
    """Some texts, with their last tenth held out."""

    def __init__(self, texts: Sequence[StoredText]) -> None:
        joined = texts[0].spool
        self.sha256 = _digest(joined.pieces(0, len(joined)))
        self.training, self.validation = _split(texts)
        if len(joined) < _FEWEST_BYTES or len(self.validation) < 2:
            raise ValueError(
                f"{', '.join(str(text.path) for text in texts)}: {len(joined)} bytes of text are"
                f" too few; training needs at least {_FEWEST_BYTES}, not counting copies"
            )
