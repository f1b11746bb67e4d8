"""Giving any number of labels to a text, or to a pair of texts."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.data.cells import as_label
from zgrad.data.lists import as_list_or_text
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.models.heads import SEQUENCE_CLASSIFICATION
from zgrad.models.heads.sequence_classification import MULTI_LABEL
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.report import views
from zgrad.training.tasks import metrics
from zgrad.training.tasks.labels import (
    are_among,
    chance_fields,
    distinct,
    listed,
)
from zgrad.training.tasks.task import Prediction, Scores, Task
from zgrad.training.tasks.texts import TEXTS, texts_of, texts_with

_SEPARATOR = re.compile("[;|\n]")  # or, in data that has none of these, the comma
# As a list is typed, or as a set, a tuple or a database's array is printed.
_BRACKETED = re.compile(
    r"""\[[^\[\]]*\]|\{[^{}:]*\}|\{[^{}"']*\}|\((\s*['"].*|[^(),]*,[^()]*)?\)"""
)
_ITEM = re.compile(r"""\s*(?:'[^']*'|"[^"]*"|[^,;|\n]+)""")
_FLAG = re.compile(r"[01](\.0*)?|true|false")
_MOST_CURVES = 6


def _as_labels(cell: Any) -> list[str] | str:
    items = as_list_or_text([] if cell == "set()" else cell)
    if isinstance(items, str) and (bracketed := _BRACKETED.fullmatch(items.strip())):
        items = [item.strip("'\"") for item in map(str.strip, _ITEM.findall(bracketed[0][1:-1]))]
    elif isinstance(items, str) and items.lstrip().startswith('{"'):
        raise ValueError(f"must be a list of labels, not {items!r:.40}")
    flags = re.findall(r"[^\s,;|]+", (items if isinstance(items, str) else ",".join(items)).lower())
    if len(set(flags)) < len(flags) and all(map(_FLAG.fullmatch, flags)):
        raise ValueError("has a flag for each label; list the names of the row's labels instead")
    return items.strip() if isinstance(items, str) else list(filter(None, map(as_label, items)))


def _cell(record: Record) -> list[str] | str | None:
    cell: list[str] | str | None = record.values.get("labels", record.values.get("label"))
    return cell


class Multilabel(Task):
    """An example's targets are the numbers of its labels."""

    head = HeadConfig(SEQUENCE_CLASSIFICATION, problem_type=MULTI_LABEL)
    layouts = texts_with("labels", _as_labels), texts_with("label", _as_labels)
    input_layout = TEXTS
    options = ("threshold",)
    unit = "nats a label"
    tracked = ("f1",)

    _spells_none = False  # whether the data has an empty list, so that an empty cell is no answer

    def doubt(self, model: Pretrained, records: Records) -> None:
        cells = map(_cell, records)
        if not any(isinstance(x, list) or re.search(r"[;|\n]|\D,", x or "") for x in cells):
            raise ValueError(
                f"{records[0].place}: no row has a list of labels; give --task classify for one"
                " label a row, --task regress for a number, or --task multilabel"
            )

    def survey(self, model: Pretrained, records: Records) -> None:
        has_marks = any(isinstance(x, str) and _SEPARATOR.search(x) for x in map(_cell, records))
        self._spells_none = any(_cell(record) == [] for record in records)
        own = self.own_labels(model)
        known = set(map(plain_name, own))
        counts = Counter(
            label
            for record in records
            if not self.text.is_blank(record)
            for label in _labels(record, lambda name: has_marks or name in known)
        )
        labels = distinct(counts.elements())
        if not labels:
            raise ValueError(f"no row with text has a label (first row: {records[0].place})")
        if len(labels) > max(100, len(records)):
            raise ValueError(
                f"{len(records):,} rows have {len(labels):,} different labels, which is too many"
                " to learn; name the right column with --labels-column"
            )
        if are_among(labels, own):
            self.head = Multilabel.head._replace(labels=tuple(own))
            return
        # A head that starts at even odds would spend its first steps on learning the labels'
        # rarity. A decoder's head has no bias in which to keep other odds.
        rows = Counter(map(plain_name, counts.elements()))
        shares = np.array([min(rows[plain_name(x)] / len(records), 0.5) for x in labels])
        odds = () if model._backbone._is_causal else (1.0, *np.log(shares / (1 - shares)).tolist())
        self.head = Multilabel.head._replace(labels=tuple(labels), scale=odds)

    def tokenized(self, records: Iterable[Record]) -> Examples:
        self._spells_none = self._spells_none or any(_cell(record) == [] for record in records)
        return super().tokenized(records)

    def examples(self, record: Record) -> Iterator[Example]:
        if _cell(record) is None:
            yield self.text.unlabelled_example(record)
        elif self.text.is_blank(record):
            self.text.notes.add("Skipped {} with no text")
        elif self._spells_none and _cell(record) == "":
            self.text.notes.add("Skipped {} whose labels are missing, and not an empty list")
        else:
            labels = _labels(record, self._label_numbers.__contains__)
            numbers = sorted(set(map(self.label_number, labels)))
            yield self.text.encoder_example(texts_of(record), numbers)

    def begin(self, examples: Examples) -> list[str]:
        counts = np.bincount(examples.targets, minlength=len(self.head.labels)).tolist()
        bare = sum(not len(examples[n].targets) for n in range(len(examples)))
        return [
            listed("Labels, with their rows", self.head.labels, counts),
            *[f"Rows that are learned as having no label: {bare:,}"] * bool(bare),
        ]

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        yield from super().shown(example)
        yield "learns", self._spelled(example.targets) or "no label"

    def _spelled(self, numbers: Iterable[Any]) -> str:
        return ";".join(self.head.labels[number] for number in numbers)

    def _flags(self, example: Example) -> Array:
        return np.isin(np.arange(len(self.head.labels)), example.targets)

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        logits = self.logits(model, batch).float()
        flags = tensor(np.stack(list(map(self._flags, batch)))).float()
        total = F.binary_cross_entropy_with_logits(logits, flags, reduction="sum")
        return total / (divisor * len(self.head.labels))

    def _chosen(self, chances: Array) -> Array:
        return chances >= self._thresholds.least(0.5)

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        labels = self.head.labels
        logits, flags, rows = self.outputs(model, batches, len(labels), self._flags)
        truth, chances = flags > 0, metrics.sigmoid(logits)
        losses = np.logaddexp(0, np.where(truth, -logits, logits)).mean(1)
        scores = metrics.multilabel(truth, guess := self._chosen(chances), labels)

        def shown() -> Iterator[views.View]:
            yield views.by_label("Scores by label", scores["classes"])
            yield views.Thresholds("Precision against recall", truth.ravel(), chances.ravel())
            commonest = np.argsort(-truth.sum(0), kind="stable")[:_MOST_CURVES]
            for n in (n for n in commonest if truth[:, n].any()):
                title = f"Precision against recall for {labels[n]}"
                yield views.Thresholds(title, truth[:, n], chances[:, n])
            said = {
                name: [self._spelled(np.flatnonzero(row)) for row in each]
                for name, each in (("labels", truth), ("predicted", guess))
            }
            yield views.WorstRows("Worst rows", rows, losses, said)

        return {"loss": float(losses.mean()), **scores, "rows": len(rows), "views": shown}

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        chances = metrics.sigmoid(values_of(self.logits(model, batch).float()))
        for chosen, row in zip(self._chosen(chances), chances, strict=True):
            spelled = self._spelled(np.flatnonzero(chosen))
            yield {"labels": spelled, **chance_fields(self.head.labels, row)}


def _labels(record: Record, is_one_name: Callable[[str], bool]) -> list[str]:
    """A comma parts labels, except within what `is_one_name`."""
    if isinstance(cell := _cell(record) or [], list):
        return cell
    parts = _SEPARATOR.split(cell)
    names = (
        x for part in parts for x in ([part] if is_one_name(plain_name(part)) else part.split(","))
    )
    return list(filter(None, map(as_label, names)))
