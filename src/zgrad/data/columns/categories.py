"""Categories, which are the same in any case and spacing, and with a period after a word."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.batches import distinct, texts_of
from zgrad.data.cells import as_label
from zgrad.data.columns.shapes import NO_VALUE
from zgrad.data.rows import plain_name

MISSING, UNSEEN = -1, -2
MOST_CATEGORIES = 100_000
_NUMBER = re.compile(r"([-+]?)0*(\d+?)(?:[.,](\d*?)0*)?")


def find_categories(batches: Iterable[Array], most: float) -> dict[str, int] | None:
    """Each in its commonest spelling, sorted, with its count. None if there are over `most`."""
    counts: Counter[str] = Counter()
    for batch in batches:
        cells, indices = distinct(batch)
        for text, count in zip(texts_of(cells), np.bincount(indices).tolist(), strict=True):
            counts[text] += count
        if len(counts) > most:
            return None
    names: dict[str, str] = {}
    totals: Counter[str] = Counter()
    for text in sorted(counts, key=lambda x: (-counts[x], x.strip())):
        names.setdefault(key := _key(text), as_label(unicodedata.normalize("NFC", text)))
        totals[key] += counts[text]
    keys = [key for key in names if key not in NO_VALUE]
    # Among codes such as EU and US, NA is North America or Namibia.
    if names.get("na") == "NA" and sum(len(x) == 2 and x.isalpha() for x in keys) > len(keys) / 2:
        keys.append("na")
    return {names[key]: totals[key] for key in sorted(keys, key=_rank)}


def category_codes(batches: Iterable[Array], count: int, categories: Sequence[str]) -> Array:
    """A spreadsheet may have dropped a code's zeros, so a cell that matches none is tried so."""
    exact = {_key(name): code for code, name in enumerate(categories)}
    loose: dict[str, int] = {}
    for key, code in exact.items():
        loose[_loose(key)] = UNSEEN if _loose(key) in loose else code
    known = {name: code for code, name in enumerate(categories)}

    def code_of(text: str) -> int:
        if text in known:
            return known[text]
        if (key := _key(text)) in exact:
            return exact[key]
        return MISSING if key in NO_VALUE else loose.get(_loose(key), UNSEEN)

    return _mapped(batches, np.empty(count, np.min_scalar_type(-len(categories) - 1)), code_of)


def group_hashes(batches: Iterable[Array], count: int) -> Array:
    """Equal where the cells are, in every file and process. 0 where there is no value."""

    def hashed(text: str) -> int:
        key = _key(text)
        digest = hashlib.blake2b(_loose(key).encode(), digest_size=8).digest()
        return 0 if key in NO_VALUE else int.from_bytes(digest, "big")

    return _mapped(batches, np.empty(count, np.uint64), hashed)


def _mapped(batches: Iterable[Array], out: Array, function: Callable[[str], int]) -> Array:
    start = 0
    for batch in batches:
        cells, indices = distinct(batch)
        results = np.array([function(text) for text in texts_of(cells)], out.dtype)
        out[start : (start := start + len(batch))] = results[indices]
    return out


def _key(text: str) -> str:
    key = as_label(plain_name(text))
    return key[:-1] if key.endswith(".") and key[-2:-1].isalpha() else key


def _loose(key: str) -> str:
    if len(key) < 64 and (number := _NUMBER.fullmatch(key)):
        return f"{number[1].strip('+')}{number[2]}.{number[3] or ''}"
    return {"true": "1.", "false": "0."}.get(key, key)


def _rank(key: str) -> tuple[float, str]:
    """Numbers come first, by size."""
    is_number = len(key) < 64 and _NUMBER.fullmatch(key)
    return float(key.replace(",", ".")) if is_number else np.inf, key
