"""Reading a file of records by its copybook."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import Batch, texts_of
from zgrad.data.copybooks.decoding import CodePage, code_page
from zgrad.data.copybooks.framing import FramingError, framed
from zgrad.data.copybooks.grammar import CopybookError
from zgrad.data.copybooks.layout import layout_of
from zgrad.data.copybooks.walking import Walk
from zgrad.data.reading import Cobol, Reading
from zgrad.data.rows import Row, plain_name
from zgrad.data.text import codec_name, opened, unpacked
from zgrad.formats.settings import Settings

MOST_COPYBOOK_BYTES = 1 << 24


class Copybook(Settings):
    """All that it takes to read the records. A table's run stores it."""

    name: str
    text: str
    encoding: str  # of the records
    cobol: Cobol | None


def copybook_of(reading: Reading, earlier: Copybook | None = None) -> Copybook | None:
    """What `reading` does not say is as it was `earlier`."""
    if reading.copybook is not None:
        with Path(reading.copybook).open("rb") as file:
            data = file.read(MOST_COPYBOOK_BYTES + 1)
        if len(data) > MOST_COPYBOOK_BYTES or b"\x40" * 6 in data:
            limit = f"{MOST_COPYBOOK_BYTES:,} bytes"
            raise ValueError(f"{reading.copybook} must be text of at most {limit}, and not EBCDIC")
        name, text = reading.copybook, data.decode(json.detect_encoding(data), "replace")
    elif earlier:
        name, text = earlier.name, earlier.text
    elif reading.cobol:
        raise ValueError("--cobol applies only with --copybook")
    else:
        return None
    encoding, cobol = reading.encoding or "IBM-037", reading.cobol
    if earlier and reading.encoding is None:
        encoding, cobol = earlier.encoding, cobol or earlier.cobol
    return Copybook(name=name, text=text, encoding=encoding, cobol=cobol)


def record_batches(path: Path, copybook: Copybook) -> Iterator[Batch]:
    codec = codec_name(copybook.encoding)
    if len(" ".encode(codec)) > 1:
        raise ValueError(f"records cannot be in {copybook.encoding}; only a PIC N field is UTF-16")
    page, count = code_page(codec), 0
    try:
        record = layout_of(copybook.text, copybook.cobol or ("ibm" if page.is_ebcdic else None))
    except CopybookError as error:
        raise ValueError(f"{copybook.name}, {error}") from None
    with opened(path) if unpacked(path) != path else path.open("rb") as file:
        try:
            for frames in framed(file, record, page):
                walk = Walk(frames, record, page)
                if not count:
                    _check_code_page(walk.texts, page, path, copybook.encoding)
                if walk.faults:
                    fault = min(walk.faults, key=lambda fault: fault.records.argmax())
                    row = int(fault.records.argmax())
                    hint = frames.doubt if frames.lengths[row] == record.size else ""
                    raise ValueError(f"{path}, record {count + row + 1}: {fault.cause(row)}{hint}")
                names, columns = zip(*walk.columns, strict=True)
                numbers = np.arange(count, count := count + len(frames.lengths)) + 1
                yield Batch(names, columns, numbers, numbers, f"{path}, record")
        except FramingError as error:
            raise ValueError(f"{path}, record {count + 1}: {error}") from None
    if not count:
        raise ValueError(f"{path} is empty")


def record_rows(path: Path, copybook: Copybook) -> Iterator[Row]:
    """For the tasks that read text."""
    for batch in record_batches(path, copybook):
        names, columns = [plain_name(name) for name in batch.names], map(texts_of, batch.columns)
        for number, *cells in zip(batch.numbers.tolist(), *columns, strict=True):
            yield Row(f"{batch.place} {number}", number, dict(zip(names, cells, strict=True)))


def _check_code_page(texts: list[Array], page: CodePage, path: Path, encoding: str) -> None:
    """Any bytes are text in a code page, but ASCII has no letters or digits when read as EBCDIC."""
    counts = np.zeros(256)
    for raw in texts:
        counts += np.bincount(raw[:, :1000].ravel(), minlength=256)

    def plain(page: CodePage) -> float:
        is_plain = [x.isascii() and (x.isalnum() or x == " ") for x in page.characters]
        return float(counts[is_plain].sum())

    other, name = ("latin-1", "ASCII") if page.is_ebcdic else ("cp037", "EBCDIC")
    if page.codec != "utf-8" and 10 * plain(page) < plain(code_page(other)):
        example = "latin-1 or utf-8" if page.is_ebcdic else "IBM-037"
        raise ValueError(
            f"{path} seems to be {name}, not {encoding}; name its --encoding, such as {example}"
        )
