"""What the tasks that give labels share: their spelling, their list, and numbers set for each."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.data.rows import plain_name

_MOST_SHOWN = 20


def distinct(labels: Iterable[str]) -> list[str]:
    """Sorted, each in its commonest spelling. Case and spacing do not make another label."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        spellings[plain_name(label)][label] = count
    numbered = all(name.removeprefix("-").isdecimal() for name in spellings)
    ordered = sorted(spellings, key=int) if numbered else sorted(spellings)
    return [spellings[name].most_common(1)[0][0] for name in ordered]


def are_among(labels: Iterable[str], existing: Iterable[str]) -> bool:
    return set(map(plain_name, labels)) <= set(map(plain_name, existing))


def unknown_label(label: str, labels: Sequence[str]) -> ValueError:
    known = ", ".join(map(repr, labels[:12]))
    return ValueError(f"the label {label!r} is not one of the model's: {known}")


def listed(heading: str, labels: Sequence[str], counts: Sequence[int]) -> str:
    """The rarest come first in line to be shown, since a mistyped label is among them."""
    rarest = sorted(range(len(labels)), key=counts.__getitem__)[:_MOST_SHOWN]
    shown = ", ".join(f"{labels[number]!r} ({counts[number]:,})" for number in sorted(rarest))
    more = len(labels) - len(rarest)
    return f"{heading}: {shown}" + f", and {more} commoner" * (more > 0)


def numbers_by_label(
    items: str, labels: Sequence[str], is_allowed: Callable[[float], bool], expected: str
) -> dict[int, float]:
    """From a list such as "fraud=20,other=1". A number that names no label is under -1."""
    places, found = {plain_name(label): n for n, label in enumerate(labels)} | {"": -1}, {}
    for item in items.split(","):
        label, _, text = item.rpartition("=")
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if plain_name(label) not in places or not is_allowed(number):
            raise ValueError(f"{expected} and labels among {', '.join(labels)}; got {item!r}")
        found[places[plain_name(label)]] = number
    return found


def chance_fields(labels: Sequence[str], chances: Array) -> dict[str, float]:
    return {f"p({label})": x for label, x in zip(labels, chances.tolist(), strict=True)}


def label_fields(labels: Sequence[str], chosen: Array, chances: Array) -> Iterator[dict[str, Any]]:
    """What `predict` prints for each row of a classifier's (rows, labels)."""
    for number, row in zip(chosen.tolist(), chances, strict=True):
        yield {"label": labels[number] if number >= 0 else "", **chance_fields(labels, row)}


class Thresholds:
    """`--threshold`: the least probability at which a label is given."""

    def __init__(self, choice: str | None, labels: Sequence[str]) -> None:
        expected = "--threshold must be P or LABEL=P,... with each P from 0 to 1"
        self.labels, self._given = labels, {}
        if choice is not None:
            self._given = numbers_by_label(choice, labels, lambda x: 0 <= x <= 1, expected)

    def least(self, default: float) -> Array:
        """(labels)"""
        usual = self._given.get(-1, default)
        return np.array([self._given.get(n, usual) for n in range(len(self.labels))])

    @property
    def is_for_second(self) -> bool:
        """Of two labels, a bare number is for the second, which is the positive one."""
        return len(self.labels) == 2 and list(self._given) == [-1]

    def remarks(self) -> list[str]:
        if not self.is_for_second:
            return []
        second = self.labels[1]
        return [f"The threshold is for {second!r}; for the other label, give --threshold LABEL=P"]

    def chosen(self, chances: Array) -> Array:
        """One class for each row of (rows, labels), or -1 if none reaches its threshold.

        A label that has a threshold of its own, and reaches it, comes before those that have none.
        """
        if self.is_for_second:
            return np.where(chances[:, 1] >= self._given[-1], 1, 0)
        is_named = np.isin(np.arange(len(self.labels)), list(self._given))
        merits = np.where(chances >= self.least(0), chances + is_named, -1)
        return np.where(merits.max(1) < 0, -1, merits.argmax(1))
