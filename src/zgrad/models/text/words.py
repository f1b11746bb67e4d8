"""Finding the words of a raw text, as they would be in the data that a tagger learned from."""

import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np

from zgrad.backends.storage import Array

_UNSPACED = "\N{CJK UNIFIED IDEOGRAPH-5B57}"  # in a shape, a letter that is a word by itself
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
# Signs that lead on to a letter or a digit, with what stands before them.
_SIGNS = re.compile(f"(?<=([ a0]))([^ a0{_UNSPACED}]{{1,3}})(?=([a0]))")
_POSSESSIVE = re.compile(r"['\N{RIGHT SINGLE QUOTATION MARK}]s\b")


class _Shapes(dict[int, str]):
    """For `str.translate`: a letter is "a", a digit "0", and a sign is itself."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        kind = unicodedata.category(character)
        if character.isspace() or kind == "Cc":
            return self.setdefault(code, " ")
        if kind[0] == "L" and unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS):
            return self.setdefault(code, _UNSPACED)
        return self.setdefault(
            code, "0" if kind[0] == "N" else "a" if kind[0] in "LMC" else character
        )


_SHAPES = _Shapes()


def _joint(signs: re.Match[str]) -> str:
    return "".join(signs.groups(""))


def joints(words: Iterable[str]) -> set[str]:
    """The ways in which signs occur within these words, such as "a-0" for INV-42."""
    found = set(map(_joint, _SIGNS.finditer(f" {' '.join(words)}".translate(_SHAPES))))
    return found - {" 'a", " \N{RIGHT SINGLE QUOTATION MARK}a"}  # as 's is; they also open quotes


def word_spans(text: str, known_joints: Collection[str]) -> Array:
    """(words, 2) of each one's start and end. A sign is a word, unless it is in a known joint."""

    def joined(signs: re.Match[str]) -> str:
        is_inside = _joint(signs) in known_joints and not _POSSESSIVE.match(text, signs.start() - 1)
        return "a" * len(signs[0]) if is_inside else signs[0]

    shape = _SIGNS.sub(joined, f" {text}".translate(_SHAPES))[1:]
    edges = (edge for word in re.finditer("[a0]+|[^ ]", shape) for edge in word.span())
    return np.fromiter(edges, np.int64).reshape(-1, 2)


def without_unread(spans: Array, text: str, unread: Collection[str]) -> Array:
    """Each word starts after any of these characters, and one that has no others is left out."""
    if not unread:
        return spans
    places = np.append(np.flatnonzero([x not in unread for x in text]), len(text))
    moved = np.stack([places[np.searchsorted(places, spans[:, 0])], spans[:, 1]], 1)
    kept: Array = moved[moved[:, 0] < moved[:, 1]]
    return kept


def first_tokens(spans: Array, token_ends: Array) -> Array:
    """The number of each word's first token, which may be only the space before it.

    A word that the tokenizer drops, or joins to the next, has the same one as that.
    """
    after_last_word = np.append(0, spans[:-1, 1] + 1)[: len(spans)]
    firsts: Array = np.searchsorted(token_ends, np.maximum(spans[:, 0], after_last_word))
    return firsts
