"""Holding some of the data out."""

from collections import defaultdict
from collections.abc import Sequence

from zgrad.autograd.generator import Generator
from zgrad.autograd.ops.random import randperm
from zgrad.data.records import Record
from zgrad.data.tables import plain_name


def held_out(
    records: Sequence[Record], share: float, seed: int
) -> tuple[list[Record], list[Record]]:
    """To train on and to validate on: a random share of each label's rows, or a document's end."""
    training, validation = [], []
    classes: defaultdict[str, list[Record]] = defaultdict(list)
    for number in randperm(len(records), generator=Generator().manual_seed(seed)).tolist():
        record = records[number]
        if record.is_document:
            cut = _word_boundary(record.text, round(len(record.text) * (1 - share)))
            training.append(record._replace(text=record.text[:cut]))
            validation.append(record._replace(text=record.text[cut:]))
        else:
            classes[plain_name(record.label)].append(record)
    for rows in classes.values():
        count = min(max(1, round(share * len(rows))), len(rows) - 1)
        validation += rows[:count]
        training += rows[count:]
    order = {record.place: number for number, record in enumerate(records)}
    for part in (training, validation):
        part.sort(key=lambda record: order[record.place])
    return training, validation


def _word_boundary(text: str, position: int) -> int:
    space = max(text.rfind(" ", 0, position), text.rfind("\n", 0, position))
    return space if space > max(0, position - 100) else position
