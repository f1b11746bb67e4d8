"""Holding some of the data out."""

import numpy as np

from zgrad.autograd.generator import Generator
from zgrad.autograd.ops.random import randperm
from zgrad.backends.storage import Array
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.data.text import StoredText

_LONGEST_WORD = 100  # that a document is not cut inside
_DOCUMENT = -1  # in place of a class


def held_out(records: Records, share: float, seed: int) -> tuple[Records, Records]:
    """To train on and to validate on: a random share of each label's rows, or a document's end."""
    places, classes = np.empty((2, len(records)), np.int64)
    class_numbers: dict[str, int] = {}
    beginnings, ends = {}, {}
    for number, record in enumerate(records):
        places[number] = hash(record.place)
        if record.document:
            classes[number] = _DOCUMENT
            parts = _cut(record.document, 1 - share)
            beginnings[number], ends[number] = (record._replace(document=part) for part in parts)
        else:
            classes[number] = class_numbers.setdefault(plain_name(record.label), len(class_numbers))

    shuffled = randperm(len(records), generator=Generator().manual_seed(seed)).numpy()
    training, validation = [], []
    for rows in _grouped(shuffled, classes[shuffled]):
        count = min(max(1, round(share * len(rows))), len(rows) - 1)
        is_documents = classes[rows[0]] == _DOCUMENT
        validation.append(rows if is_documents else rows[:count])
        training.append(rows if is_documents else rows[count:])

    # Both are in the files' order, and the copies of a file that is named twice lie side by side.
    _, from_end, copy_of = np.unique(places[::-1], return_index=True, return_inverse=True)
    order = -from_end[copy_of][::-1]

    def chosen(groups: list[Array], documents: dict[int, Record]) -> Records:
        numbers = np.concatenate(groups)
        number_at = numbers[np.argsort(order[numbers], kind="stable")].item
        return Records(len(numbers), lambda i: documents.get(number_at(i)) or records[number_at(i)])

    return chosen(training, beginnings), chosen(validation, ends)


def _grouped(numbers: Array, classes: Array) -> list[Array]:
    """Each class's numbers, with the classes in the order in which they first appear."""
    _, firsts, counts = np.unique(classes, return_index=True, return_counts=True)
    groups = np.split(numbers[np.argsort(classes, kind="stable")], counts.cumsum()[:-1])
    return [groups[number] for number in np.argsort(firsts)]


def _cut(document: StoredText, share: float) -> tuple[StoredText, StoredText]:
    """After that share of its characters, or else before the word that those end in."""
    position = round(document.length() * share)
    start = max(0, position - _LONGEST_WORD)
    near = "".join(document.cut(position)[0].cut(start)[1].pieces())
    space = max(near.rfind(" "), near.rfind("\n"))
    return document.cut(start + space if space > 0 else position)
