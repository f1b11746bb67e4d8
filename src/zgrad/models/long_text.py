"""Tokenizing a text of any length in little memory, into the tokens that it has as a whole.

A tokenizer takes hundreds of bytes for each character. So pieces are encoded with an overlap, and
joined only where both have the very same tokens, far from the end of either.
"""

import bisect
from collections.abc import Iterator
from typing import Any

from zgrad.data.text import at_least

OVERLAP = 4096  # characters, of which the middle half is compared


def encode_in_pieces(backend: Any, pieces: Iterator[str]) -> Iterator[list[int]]:
    """The ids of the joined `pieces`, with nothing added, in one list or more."""
    text = at_least(pieces, OVERLAP)
    encoded, first, wanted = backend.encode(text, add_special_tokens=False), 0, 0
    while more := at_least(pieces, wanted):
        later_text = text[-OVERLAP:] + more
        later = backend.encode(later_text, add_special_tokens=False)
        stop, shared = _middle(encoded, len(text) - OVERLAP)
        start, also_shared = _middle(later, 0)
        if shared == also_shared:
            yield encoded.ids[first:stop]
            text, encoded, first, wanted = later_text, later, start, 0
        else:  # as in thousands of digits, which are grouped from their first
            text += more
            encoded, wanted = backend.encode(text, add_special_tokens=False), len(text)
    yield encoded.ids[first:]


def _middle(encoded: Any, overlap_start: int) -> tuple[int, list[tuple[int, int]]]:
    """The number of the first token in the middle of the overlap, and each one's id and place."""

    def place(number: int) -> int:
        return int(encoded.token_to_chars(number)[0]) - overlap_start

    first, stop = (
        bisect.bisect_left(range(len(encoded)), edge, key=place)
        for edge in (OVERLAP // 4, 3 * OVERLAP // 4)
    )
    return first, list(zip(encoded.ids[first:stop], map(place, range(first, stop)), strict=True))
