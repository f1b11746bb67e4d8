"""Choosing one label for a text, or for a pair of texts."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.tensor import Tensor
from zgrad.data.cells import as_label, as_text
from zgrad.data.layouts import WEIGHT_COLUMNS, Layout
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.models.heads import SEQUENCE_CLASSIFICATION
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor
from zgrad.training import ranks
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.tasks.task import Prediction, Scores, Task

_SECOND_TEXTS = ("text_pair", "sentence2", "question2", "hypothesis", "text2", "text_2", "text_b")
_MOST_LABELS_SHOWN = 20

LABELLED = Layout(
    {"text": as_text, "label": as_label},
    optional={"text_pair": as_text},
    meaningful=(*_SECOND_TEXTS, *WEIGHT_COLUMNS),
)


class Classify(Task):
    head = HeadConfig(SEQUENCE_CLASSIFICATION)
    layouts = (LABELLED,)
    input_layout = Layout({"text": as_text}, LABELLED.optional, meaningful=_SECOND_TEXTS)
    stratified_by = "label"
    options = ("class_weights",)
    tracked = ("accuracy",)
    _class_weights: Tensor

    @classmethod
    def suits(cls, head: HeadConfig) -> bool:
        chooses_one = head.problem_type in (None, "single_label_classification")
        return head.name == cls.head.name and chooses_one and len(head.labels) > 1

    def survey(self, model: Pretrained, records: Records) -> None:
        labels = labels_of(records, () if model._has_new_head else model._head.labels)
        self.head = HeadConfig(self.head.name, tuple(labels))
        numbers, data = set(class_numbers(labels)), self.usage.data
        by_number = any(record.values["label"] in numbers for record in records)
        self.usage = self.usage.with_(data=data.with_(has_class_numbers=by_number))

    def begin(self, examples: Examples) -> list[str]:
        """A mistyped label shows up here as a class of its own."""
        labels = self.head.labels
        counts = np.bincount(examples.targets, minlength=len(labels)).tolist()
        self._class_weights = tensor(class_weights(self.usage.data.class_weights, labels, counts))
        rarest = sorted(range(len(labels)), key=counts.__getitem__)[:_MOST_LABELS_SHOWN]
        shown = ", ".join(f"{labels[number]!r} ({counts[number]:,})" for number in sorted(rarest))
        more = len(labels) - len(rarest)
        return [f"Labels, with their rows: {shown}" + f", and {more} commoner" * (more > 0)]

    def examples(self, record: Record) -> Iterator[Example]:
        values = record.values
        texts = [values["text"], *filter(None, [values.get("text_pair")])]
        is_blank = all(map(self.text.tokenizer.is_blank, texts))
        if "label" not in values:
            if is_blank:
                self.text.notes.add("Found {} with no text, for which a label means nothing")
            yield self.text.encoder_example(texts, [])
        elif is_blank or not values["label"]:
            self.text.notes.add("Skipped {} with no text or no label")
        elif (number := self._classes.get(plain_name(values["label"]))) is None:
            known = ", ".join(map(repr, self.head.labels[:12]))
            raise ValueError(f"the label {values['label']!r} is not one of the model's: {known}")
        else:
            yield self.text.encoder_example(texts, [number])

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        numbers = class_numbers(self.head.labels) * self.usage.data.has_class_numbers
        return {
            plain_name(x): n for names in (numbers, self.head.labels) for n, x in enumerate(names)
        }

    def weight(self, batch: Batch) -> float:
        return float(self._class_weights[_targets(batch)].double().sum())

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        logits, weights = self.encoder_logits(model, batch), self._class_weights
        return F.cross_entropy(logits, _targets(batch), weights, reduction="sum") / divisor

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        loss, pairs = 0.0, list[tuple[int, int]]()
        for batch in batches:
            logits, targets = self.encoder_logits(model, batch), _targets(batch)
            loss += F.cross_entropy(logits, targets, reduction="sum").item()
            pairs += zip(targets.tolist(), logits.argmax(1).tolist(), strict=True)
        scores = classification_scores(np.array(pairs, np.int64).reshape(-1, 2), self.head.labels)
        return {"loss": float(ranks.total(loss)) / scores["rows"], **scores}

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        labels = self.head.labels
        for chances in self.encoder_logits(model, batch).softmax(1).tolist():
            by_label = {f"p({label})": x for label, x in zip(labels, chances, strict=True)}
            yield {"label": labels[int(np.argmax(chances))], **by_label}


def _targets(batch: Batch) -> Tensor:
    return tensor([int(example.targets[0]) for example in batch])


def class_numbers(labels: Sequence[str]) -> list[str]:
    """Data often gives a class by its number, which is plain unless the names are numbers too."""
    return [] if any(map(str.isdigit, labels)) else [str(number) for number in range(len(labels))]


def labels_of(records: Records, existing: Sequence[str]) -> list[str]:
    """The model's `existing` labels if the data has no others; else the data's own, sorted."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        label, texts = record.values["label"], map(record.values.get, ("text", "text_pair"))
        if label and any(text and text.strip() for text in texts):
            spellings[plain_name(label)][label] += 1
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


def class_weights(choice: str | None, labels: Sequence[str], counts: Sequence[int]) -> list[float]:
    """`choice` is "balanced", or a list such as "fraud=20,other=1". `counts` are of rows."""
    if choice == "balanced":
        present = sum(map(bool, counts))
        return [sum(counts) / present / (count or math.inf) for count in counts]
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


def classification_scores(pairs: Array, labels: Sequence[str]) -> Scores:
    """From (rows, 2) of true and predicted classes. F1's mean is over the classes that occur."""
    truth, guess = pairs.T
    counted = truth, guess, truth[truth == guess]
    rows, guessed, right = ranks.total([np.bincount(x, minlength=len(labels)) for x in counted])
    classes = {
        label: {
            "precision": float(right[i] / max(guessed[i], 1)),
            "recall": float(right[i] / max(rows[i], 1)),
            "f1": float(2 * right[i] / (rows[i] + guessed[i])),
            "rows": int(rows[i]),
        }
        for i, label in enumerate(labels)
        if rows[i] + guessed[i]
    }
    return {
        "accuracy": float(right.sum() / rows.sum()),
        "macro_f1": sum(scores["f1"] for scores in classes.values()) / len(classes),
        "rows": int(rows.sum()),
        "classes": classes,
    }
