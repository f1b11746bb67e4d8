"""Choosing one label for a text, or for a pair of texts."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zgrad.core.interop import from_numpy, values_of
from zgrad.core.tensor import Tensor
from zgrad.data.cells import as_label
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.models.heads import SEQUENCE_CLASSIFICATION
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.report import views
from zgrad.training.tasks import metrics
from zgrad.training.tasks.labels import are_among, distinct, label_fields, listed, numbers_by_label
from zgrad.training.tasks.task import Prediction, Scores, Task
from zgrad.training.tasks.texts import TEXTS, texts_of, texts_with

_AMOUNT = re.compile(r"[^\w<>]{0,3}(\d[\d.,' ]*)(e[-+]?\d+)?\W{0,2}", re.IGNORECASE)


def _as_one_label(cell: Any) -> str:
    if isinstance(cell, list):
        raise ValueError("is a list; for several labels in a row, give --task multilabel")
    return as_label(cell)


LABELLED = texts_with("label", _as_one_label, "labels")


class Classify(Task):
    head = HeadConfig(SEQUENCE_CLASSIFICATION)
    layouts = (LABELLED,)
    input_layout = TEXTS
    stratified_by = "label"
    options = ("class_weights", "threshold")
    tracked = ("accuracy", "f1", "auc", "average_precision")

    _class_weights: Tensor

    @classmethod
    def suits(cls, head: HeadConfig) -> bool:
        chooses_one = head.problem_type in (None, "single_label_classification")
        return head.name == cls.head.name and chooses_one and len(head.labels) > 1

    def doubt(self, model: Pretrained, records: Records) -> None:
        labels = distinct(filter(None, (record.values["label"] for record in records)))
        if self.suits(model._head) and are_among(labels, self.own_labels(model)):
            return
        for found, kind, task in (
            (_joined_labels(labels), "may be several labels", "multilabel"),
            (_amounts(labels), "may be an amount", "regress"),
        ):
            for record in (x for x in records if found and x.values["label"] in found):
                raise ValueError(
                    f"{record.place}: {record.values['label']!r:.60} {kind}; give --task {task}"
                    " if so, or --task classify if each value is one class"
                )

    def survey(self, model: Pretrained, records: Records) -> None:
        labels = labels_of(records, self.own_labels(model))
        self.head = HeadConfig(self.head.name, tuple(labels))
        numbers = set(class_numbers(labels))
        by_number = any(record.values["label"] in numbers for record in records)
        self.usage = self.usage.with_data(has_class_numbers=by_number)

    def begin(self, examples: Examples) -> list[str]:
        """A mistyped label shows up here as a class of its own."""
        labels = self.head.labels
        counts = np.bincount(examples.targets, minlength=len(labels)).tolist()
        self._class_weights = tensor(class_weights(self.usage.data.class_weights, labels, counts))
        return [listed("Labels, with their rows", labels, counts)]

    def examples(self, record: Record) -> Iterable[Example]:
        if (label := record.values.get("label")) is None:
            return [self.text.unlabelled_example(record)]
        if self.text.is_blank(record) or not label:
            self.text.notes.add("Skipped {} with no text or no label")
            return []
        return [self.text.encoder_example(texts_of(record), [self.label_number(label)])]

    @functools.cached_property
    def _label_numbers(self) -> dict[str, int]:
        numbers = class_numbers(self.head.labels) * self.usage.data.has_class_numbers
        return {
            plain_name(x): n for names in (numbers, self.head.labels) for n, x in enumerate(names)
        }

    def weight(self, batch: Batch) -> float:
        return float(self._class_weights[_targets(batch)].double().sum())

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        logits, weights = self.logits(model, batch), self._class_weights
        return F.cross_entropy(logits, _targets(batch), weights, reduction="sum") / divisor

    def decide_at(self, threshold: str) -> list[str]:
        return super().decide_at(threshold) + self._thresholds.remarks()

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        logits, targets, rows = self.outputs(model, batches)
        truth, chances = targets[:, 0].astype(np.int64), metrics.softmax(logits)
        guess = self._thresholds.chosen(chances)
        scores = metrics.classification(truth, chances, self.head.labels, guess)
        loss = F.cross_entropy(from_numpy(logits), from_numpy(truth)).item()
        scores["views"] = lambda: views.of_classifier(self.head.labels, truth, chances, rows)
        return {"loss": loss, "accuracy": scores["accuracy"], "macro_f1": scores["f1"], **scores}

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        yield from super().shown(example)
        yield "learns", self.head.labels[int(example.targets[0])]

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        chances = metrics.softmax(values_of(self.logits(model, batch).float()))
        return label_fields(self.head.labels, self._thresholds.chosen(chances), chances)


def _joined_labels(labels: Sequence[str]) -> set[str]:
    """A comma may be part of a name, so it counts only where the parts occur in other ways too."""
    parts = {label: frozenset(map(plain_name, label.split(","))) for label in labels}
    orders = Counter(parts.values())
    return {
        label
        for label, own in parts.items()
        if re.search(r"[;|]|^[\[{](['\"]|[^\W\d].*,).*[\]}]$", label)
        or (len(own) > 1 and (orders[own] > 1 or any(orders[frozenset([x])] for x in own)))
    }


def _amounts(labels: Sequence[str]) -> set[str]:
    """Whole numbers that count up from about zero, with few gaps, are those of classes."""
    numbers = set(filter(_AMOUNT.fullmatch, labels))
    if len(numbers) < max(3, len(labels) / 2):
        return set()
    if not all(re.fullmatch(r"-?\d{1,9}", number) for number in numbers):
        return numbers
    return set() if max(abs(int(number)) for number in numbers) < 2 * len(numbers) else numbers


def _targets(batch: Batch) -> Tensor:
    return tensor([int(example.targets[0]) for example in batch])


def class_numbers(labels: Sequence[str]) -> list[str]:
    """Data often gives a class by its number, which is plain unless the names are numbers too."""
    return [] if any(map(str.isdigit, labels)) else [str(number) for number in range(len(labels))]


def labels_of(records: Records, existing: Sequence[str]) -> list[str]:
    """The model's `existing` labels if the data has no others; else the data's own, sorted."""
    labels = distinct(
        record.values["label"]
        for record in records
        if record.values["label"] and any(map(str.strip, texts_of(record)))
    )
    if len(labels) < 2:
        raise ValueError(
            f"a classifier needs two labels or more, but the rows with text have {len(labels)}"
            f" (first row: {records[0].place})"
        )
    if are_among(labels, existing) or set(labels) == set(class_numbers(existing)):
        return list(existing)
    if len(labels) > max(20, len(records) // 2):
        raise ValueError(
            f"{len(records):,} rows have {len(labels):,} different labels, so they cannot be"
            " classes; name the right column with --label-column"
        )
    return labels


def class_weights(choice: str | None, labels: Sequence[str], counts: Sequence[int]) -> list[float]:
    """`choice` is "balanced", or a list such as "fraud=20,other=1". `counts` are of rows."""
    if choice == "balanced":
        present = sum(map(bool, counts))
        return [sum(counts) / present / (count or math.inf) for count in counts]
    expected, weights = "--class-weights must be 'balanced', or LABEL=NUMBER,...", {}
    if choice is not None:
        expected += " with numbers above 0"
        weights = numbers_by_label(choice, labels, lambda x: 0 < x < 1e30, expected)
    if -1 in weights:
        raise ValueError(f"{expected}; got {choice!r}")
    return [weights.get(number, 1.0) for number in range(len(labels))]
