"""Tokenizing a text of any length in little memory, into the tokens that it has as a whole.

A tokenizer takes hundreds of bytes for each character. So pieces are encoded with an overlap, and
joined only where both have the very same tokens, far from the end of either.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from zgrad.data.text import at_least

OVERLAP = 4096  # characters, of which the middle half is compared
_PIECE = 4 * OVERLAP

Encode = Callable[[str], Any]  # gives the library's Encoding


class Part(NamedTuple):
    """Some of a piece's tokens."""

    text: str
    start: int  # where the piece is in the whole
    encoded: Any
    kept: slice

    def ids(self) -> list[int]:
        return list(self.encoded.ids[self.kept])

    def ends(self) -> list[int]:
        """Where each token ends in the whole."""
        return [self.start + end for _, end in self.encoded.offsets[self.kept]]


def encode_in_pieces(
    encode: Encode, pieces: Iterator[str], enough: float = math.inf
) -> Iterator[Part]:
    """The tokens of the joined `pieces`. It stops soon after it has `enough` of them."""
    text = at_least(pieces, OVERLAP)
    encoded, start, first, wanted = encode(text), 0, 0, 0
    while more := at_least(pieces, wanted):
        stop, shared = _middle(encoded, len(text) - OVERLAP)
        if stop - first >= enough:
            yield Part(text, start, encoded, slice(first, stop))
            return
        later = encode(later_text := text[-OVERLAP:] + more)
        later_first, also_shared = _middle(later, 0)
        if shared == also_shared:
            yield Part(text, start, encoded, slice(first, stop))
            start, enough = start + len(text) - OVERLAP, enough - (stop - first)
            text, encoded, first, wanted = later_text, later, later_first, 0
        else:  # as in thousands of digits, which are grouped from their first
            text += more
            encoded, wanted = encode(text), len(text)
    yield Part(text, start, encoded, slice(first, None))


def pieces_of(text: str) -> Iterator[str]:
    return (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))


def encode_start(encode: Encode, text: str, enough: float) -> list[Part]:
    """At least `enough` of a text's first tokens, if it has so many."""
    return list(encode_in_pieces(encode, pieces_of(text), enough))


def encode_end(encode: Encode, text: str, enough: int) -> list[Part]:
    """As `encode_start`, of its last tokens. Those near a cut would not be the whole text's."""
    for length in (_PIECE << doublings for doublings in itertools.count()):
        parts = encode_start(encode, text[-length:], math.inf)
        sound = sum(end > OVERLAP for part in parts for end in part.ends())
        if length >= len(text) or sound >= enough:
            break
    return parts


def _middle(encoded: Any, overlap_start: int) -> tuple[int, list[list[int]]]:
    """The number of the first token in the middle of the overlap, and the ids and places there."""

    def place(number: int) -> int:
        return int(encoded.token_to_chars(number)[0]) - overlap_start

    first, stop = (
        bisect.bisect_left(range(len(encoded)), edge, key=place)
        for edge in (OVERLAP // 4, 3 * OVERLAP // 4)
    )
    return first, [encoded.ids[first:stop], list(map(place, range(first, stop)))]
