"""Writing data files, and reading them back."""

import json
import random

from zgrad.data.layouts import RowReader
from zgrad.data.records import LABELLED, read_records

_WORDS = ["the", "ox", "hides", "12", "345", "of", "his", "Größe", "東京", "🙂", ",", ".\n"]


def read(folder, name, content, layouts=(LABELLED,), encoding=None, **columns):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_records([folder / name], encoding, RowReader(layouts, columns))


def synthetic_text(words, seed=0):
    return " ".join(random.Random(seed).choices(_WORDS, k=words))


def synthetic_rows(count):
    """As JSON Lines. Every seventh has no text."""
    rows = ({"text": synthetic_text(n % 7, n), "label": "abB"[n % 3]} for n in range(count))
    return "".join(f"{json.dumps(row)}\n" for row in rows)
