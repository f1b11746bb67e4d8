"""Holding some of the data out, so that no input is both trained and validated on."""

import re

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.generator import Generator
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.data.text import StoredText
from zgrad.ops.tensor.random import randperm
from zgrad.training.tasks.task import Task

_LONGEST_WORD = 100  # that a document is not cut inside
_SPACING = re.compile("[ \xad\u200b\u2060\ufeff]")  # with the kinds that have no width
_DOCUMENT = -1  # in place of a class


def _bare(text: str) -> str:
    return _SPACING.sub("", plain_name(text))


def _input_hashes(task: Task, record: Record) -> list[int]:
    """Of all that comes before each of its targets, up to case and spacing."""
    digest, hashes = 0, []
    for texts in [record.document.pieces()] if record.document else task.inputs(record):
        for bare in filter(None, map(_bare, texts)):
            digest = hash((digest, bare))
        hashes.append(digest)
    return hashes or [0]


def copy_groups(task: Task, records: Records) -> Array:
    """A number for each record, which the copies of its input share.

    A chat's input is all that precedes its last answer. One that goes on from another row's input
    is a copy of that, but chats that only open alike are not. A pair is a copy of its reverse.
    """
    groups, counts, pairs = np.zeros((3, len(records)), np.int64)
    for number, record in enumerate(records):
        *earlier, groups[number] = _input_hashes(task, record)
        counts[number] = len(earlier)
        if pair := task.pair(record):
            pairs[number] = hash(frozenset(map(_bare, pair)))
    whole_inputs = np.unique(groups)
    for number in np.flatnonzero(counts).tolist():
        inputs = np.array(_input_hashes(task, records[number]))
        places = np.searchsorted(whole_inputs, inputs) % len(whole_inputs)
        groups[number] = inputs[whole_inputs[places] == inputs][0]
    return _joined(groups, pairs)


def _joined(groups: Array, pairs: Array) -> Array:
    """The groups, of which those that share a pair become one. 0 is no pair."""
    order = np.flatnonzero(pairs)
    order = order[np.argsort(pairs[order])]
    linked = groups[order]
    links = (np.diff(pairs[order]) == 0) & (np.diff(linked) != 0)
    parents: dict[int, int] = {}

    def root(group: int) -> int:
        while (parent := parents.get(group, group)) != group:
            parents[group] = parents.get(parent, parent)  # which keeps the paths short
            group = parents[group]
        return group

    for first, second in zip(linked[:-1][links].tolist(), linked[1:][links].tolist(), strict=True):
        parents[root(first)] = root(second)
    moved = np.isin(groups, list(parents))
    groups[moved] = list(map(root, groups[moved].tolist()))
    return groups


def apart_from(task: Task, training: Records, validation: Records) -> Records:
    """The training records whose input no validation record has."""
    groups, held = np.split(copy_groups(task, training + validation), [len(training)])
    return training.chosen(np.flatnonzero(~np.isin(groups, held)))


def held_out(
    records: Records, groups: Array, stratified_by: str, share: float, seed: int
) -> tuple[Records, Records]:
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
            label = plain_name(record.values.get(stratified_by, ""))
            classes[number] = class_numbers.setdefault(label, len(class_numbers))

    shuffled = randperm(len(records), generator=Generator().manual_seed(seed)).numpy()
    _, firsts, group_of, sizes = np.unique(groups[shuffled], True, True, True)
    group_of = group_of[np.argsort(shuffled)]
    leaders = shuffled[np.sort(firsts)]  # a group counts towards the class of its first row
    is_held = np.zeros(len(sizes), bool)
    for rows in _grouped(leaders, classes[leaders]):
        is_held[group_of[rows[share_of(sizes[group_of[rows]], share)]]] = True

    # Both are in the files' order, and the copies of a file that is named twice lie side by side.
    _, from_end, copy_of = np.unique(places[::-1], return_index=True, return_inverse=True)
    order = -from_end[copy_of][::-1]
    by_class = np.concatenate(_grouped(shuffled, classes[shuffled]))

    def chosen(wanted: Array, documents: dict[int, Record]) -> Records:
        numbers = by_class[(wanted | (classes == _DOCUMENT))[by_class]]
        number_at = numbers[np.argsort(order[numbers], kind="stable")].item
        return Records(len(numbers), lambda i: documents.get(number_at(i)) or records[number_at(i)])

    return chosen(~is_held[group_of], beginnings), chosen(is_held[group_of], ends)


def share_of(sizes: Array, share: float) -> Array:
    """Which of some groups to hold out: the first that fit, or else the smallest, but never all."""
    room = max(round(share * sizes.sum()), sizes.min())
    is_held = np.zeros(len(sizes), bool)
    while len(fitting := np.flatnonzero(~is_held & (sizes <= room))):
        taken = fitting[sizes[fitting].cumsum() <= room]
        is_held[taken], room = True, room - sizes[taken].sum()
    return np.flatnonzero(is_held)[: len(sizes) - 1]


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
