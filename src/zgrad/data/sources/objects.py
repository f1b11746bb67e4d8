"""Rows that are JSON objects or dicts, by column."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from zgrad.data.batches import Batch, batch_rows, cells_of
from zgrad.data.rows import plain_name


def object_batches(rows: Iterable[tuple[int, Any]], place: str) -> Iterator[Batch]:
    """Each row comes with its line. A name that a row lacks is a missing value."""
    spellings: dict[str, str] = {}

    @functools.cache
    def first_spelling(name: Any) -> str:
        return spellings.setdefault(plain_name(str(name)), str(name))

    held: list[dict[str, Any]] = []
    lines: list[int] = []
    count = 0

    def batch() -> Batch:
        names = list(spellings.values())
        columns = [cells_of([row.get(name) for row in held]) for name in names]
        numbers = np.arange(count - len(held), count) + 1
        return Batch(names, columns, numbers, np.array(lines, int), place)

    for line, row in rows:
        if not isinstance(row, Mapping):
            raise ValueError(f"{place} {line}: a row must be an object, not {row!r:.30}")
        held.append(dict(zip(map(first_spelling, row), row.values(), strict=True)))
        if len(held[-1]) < len(row):
            raise ValueError(f"{place} {line}: two of its names differ only in case or spacing")
        lines.append(line)
        count += 1
        if 4 * len(held) >= batch_rows(len(spellings)):  # Python's objects are large
            yield batch()
            held, lines = [], []
    yield batch()
