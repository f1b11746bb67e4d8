"""Cutting a file into records: of one length, behind descriptor words, or on lines."""

import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import batch_rows
from zgrad.data.copybooks.decoding import CodePage
from zgrad.data.copybooks.layout import Item

BLOCK_BYTES = 1 << 22
_WORD = 4  # bytes in a descriptor word: a big-endian length, and two zeros
_CONVINCING = 8  # descriptor words in a row


class Frames(NamedTuple):
    data: Array  # (bytes, records), as long as the layout
    lengths: Array  # of the records in the file
    is_varying: bool = False  # or else each has the layout's greatest length, whatever it holds
    doubt: str = ""  # of that length, for the end of a message


class FramingError(ValueError):
    """It is about the record after those that have been given."""


class _Words(NamedTuple):
    counted: int  # of its own bytes, in a word's length: all on z/OS, and none in GnuCOBOL
    is_blocked: bool = False


def framed(file: io.BufferedIOBase, record: Item, page: CodePage) -> Iterator[Frames]:
    size, total = record.size, file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(max(_CONVINCING << 16, 3 * size))
    file.seek(0)
    rows = max(min(batch_rows(record.columns), BLOCK_BYTES // size), 16)
    if words := _descriptor_words(head, total, record):
        return _padded(_described(file, words), size, rows, b"\0", is_varying=True)
    ends = [b"\x15", b"\x25", b"\r\x25"] if page.is_ebcdic else [b"\r\n", b"\n"]
    for end in ends:
        starts = range(size, min(len(head), 20 * size), size + len(end))
        fits = total % (size + len(end)) in (0, size) and total > size
        if fits and all(head.startswith(end, at) for at in starts[: total // (size + len(end))]):
            return _fixed(file, size, end, rows)
    if _is_on_lines(head, total, record, ends):
        return _padded(_lines(file, size, ends), size, rows, bytes([page.space]), is_varying=False)
    doubt = f"; the file's {total:,} bytes are not a multiple of the record length, {size}"
    return (x._replace(doubt=doubt * bool(total % size)) for x in _fixed(file, size, b"", rows))


def _fixed(file: io.BufferedIOBase, size: int, end: bytes, rows: int) -> Iterator[Frames]:
    step = size + len(end)
    while block := file.read(rows * step):
        count = -(-len(block) // step)
        data = np.frombuffer(block.ljust(count * step, b"\0"), np.uint8).reshape(count, step)
        lengths = np.minimum(len(block) - step * np.arange(count), size)
        is_ended = (data[:, size:] == np.frombuffer(end, np.uint8)).all(axis=1)
        is_ended[-1] |= len(block) % step > 0
        whole = count if is_ended.all() else int(is_ended.argmin())
        if whole:
            yield Frames(_transposed(data[:whole, :size]), lengths[:whole])
        if whole < count:
            raise FramingError(f"its line does not end after the copybook's {size} bytes")


def _transposed(records: Array) -> Array:
    """In pieces that stay in the cache."""
    out = np.empty(records.shape[::-1], np.uint8)
    for start in range(0, len(records), 256):
        out[:, start : start + 256] = records[start : start + 256].T
    return out


def _padded(
    records: Iterator[bytes], size: int, rows: int, filler: bytes, is_varying: bool
) -> Iterator[Frames]:
    while True:
        held: list[bytes] = []
        fault = None
        try:
            held.extend(itertools.islice(records, rows))
        except FramingError as error:
            fault = error
        if held:
            block = b"".join([record[:size].ljust(size, filler) for record in held])
            lengths = np.array([len(record) for record in held])
            data = _transposed(np.frombuffer(block, np.uint8).reshape(-1, size))
            yield Frames(data, lengths if is_varying else np.maximum(lengths, size), is_varying)
        if fault:
            raise fault
        if not held:
            return


def _described(file: io.BufferedIOBase, words: _Words) -> Iterator[bytes]:
    left = 0  # of the block
    while word := file.read(_WORD):
        length = int.from_bytes(word[:2], "big") - words.counted
        if len(word) < _WORD or word[2:] != b"\0\0" or length < 0:
            raise FramingError(f"{word.hex().upper()} is not a record descriptor word")
        if words.is_blocked and not left:
            left = length
            continue
        if words.is_blocked and (left := left - _WORD - length) < 0:
            raise FramingError("it runs past the end of its block")
        if len(record := file.read(length)) < length:
            raise FramingError(f"the file ends after {len(record)} of its {length} bytes")
        yield record
    if left:
        raise FramingError("the file ends in the middle of a block")


def _descriptor_words(head: bytes, total: int, record: Item) -> _Words | None:
    """The kind that the file begins with, if any."""

    def lengths(words: _Words) -> tuple[list[int], bool]:
        found, records = list[int](), _described(io.BytesIO(head), words)
        try:
            found.extend(map(len, itertools.islice(records, _CONVINCING)))
        except FramingError:
            return found, False
        return found, True

    could_be_fixed = total % record.size == 0
    if could_be_fixed and int.from_bytes(head[:2], "big") == record.size and not record.is_varying:
        kinds = [_Words(0)]  # or else the copybook describes the word too
    else:
        kinds = [_Words(_WORD, is_blocked=True), _Words(_WORD), _Words(0)]
    chains = [(words, *lengths(words)) for words in kinds]
    for words, found, is_whole in chains:
        if is_whole and found and min(found) > 0:
            return words
    # A file that is damaged near its start still gets a message about its words.
    words, found, _ = max(chains, key=lambda chain: len(chain[1]))
    fits = bool(found) and 0 < min(found) <= max(found) <= record.size
    return words if fits and (len(found) > 2 or not could_be_fixed) else None


def _is_on_lines(head: bytes, total: int, record: Item, ends: list[bytes]) -> bool:
    """Lines lose their trailing spaces. Only records with no binary fields can be on them."""
    if not all(item.stored.has_characters for item in record.fields() if item.stored):
        return False
    if len(lines := re.split(b"|".join(ends), head)) < 2:
        return False
    if total % record.size:
        return len(lines[0]) <= 2 * record.size
    return max(map(len, lines)) <= record.size and (len(head) < total or not lines[-1])


def _lines(file: io.BufferedIOBase, size: int, ends: list[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := file.read(BLOCK_BYTES):
        *lines, rest = re.split(b"|".join(ends), rest + block)
        yield from lines
        if len(rest) > size + 1:
            break
    if rest.strip(b"\x1a"):
        yield rest
