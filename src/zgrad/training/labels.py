"""A classifier's labels, and their weights in the loss."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.records import Records
from zgrad.data.rows import plain_name


def class_numbers(labels: Sequence[str]) -> list[str]:
    """Data often gives a class by its number, which is plain unless the names are numbers too."""
    return [] if any(map(str.isdigit, labels)) else [str(number) for number in range(len(labels))]


def labels_of(records: Records, existing: Sequence[str]) -> list[str]:
    """The model's `existing` labels if the data has no others; else the data's own, sorted."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.label and record.text.strip():
            spellings[plain_name(record.label)][record.label] += 1
    if len(spellings) < 2:
        raise ValueError(
            f"a classifier needs two labels or more, but the rows with text have {len(spellings)}"
            f" (first row: {records[0].place})"
        )
    names = set(spellings)
    if names <= set(map(plain_name, existing)) or names == set(class_numbers(existing)):
        return list(existing)
    if len(spellings) > max(20, len(records) // 2):
        raise ValueError(
            f"{len(records):,} rows have {len(spellings):,} different labels, so they cannot be"
            " classes; name the right column with --label-column"
        )
    numbered = all(name.removeprefix("-").isdecimal() for name in spellings)
    ordered = sorted(spellings, key=int) if numbered else sorted(spellings)
    return [spellings[name].most_common(1)[0][0] for name in ordered]


def class_weights(choice: str | None, labels: Sequence[str], classes: Array) -> list[float]:
    """`choice` is "balanced", or a list such as "fraud=20,other=1". `classes` has each row's."""
    if choice == "balanced":
        counts = np.bincount(classes, minlength=len(labels)).tolist()
        present = sum(map(bool, counts))
        return [len(classes) / present / (count or math.inf) for count in counts]
    weights = dict.fromkeys(map(plain_name, labels), 1.0)
    for item in choice.split(",") if choice is not None else ():
        label, _, number = item.rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if plain_name(label) not in weights or not 0 < weight < 1e30:
            raise ValueError(
                f"--class-weights must be 'balanced', or LABEL=NUMBER,... with numbers above 0 and"
                f" labels among {', '.join(labels)}; got {item!r}"
            )
        weights[plain_name(label)] = weight
    return list(weights.values())
