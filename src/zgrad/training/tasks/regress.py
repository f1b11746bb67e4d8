"""Predicting a number for a text, or for a pair of texts."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from zgrad.core.tensor import Tensor
from zgrad.data.amounts import Amount, as_amount, decimal_mark, is_total
from zgrad.data.records import Record, Records
from zgrad.models.heads import SEQUENCE_CLASSIFICATION
from zgrad.models.heads.sequence_classification import REGRESSION
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.training.batches import Batch
from zgrad.training.examples import Example, Examples
from zgrad.training.report import views
from zgrad.training.tasks import metrics
from zgrad.training.tasks.task import Prediction, Scores, Task, padded
from zgrad.training.tasks.texts import TEXTS, texts_of, texts_with


class Regress(Task):
    head = HeadConfig(SEQUENCE_CLASSIFICATION, ("score",), REGRESSION)
    layouts = texts_with("score", as_amount), texts_with("label", as_amount, "labels")
    input_layout = TEXTS
    target_type = float
    unit = "squared error"
    tracked = ("rmse", "spearman")
    _mark: int | None = None  # the data's decimal one

    @classmethod
    def suits(cls, head: HeadConfig) -> bool:
        is_number = len(head.labels) == 1 and head.problem_type in (None, REGRESSION)
        return head.name == cls.head.name and is_number

    def survey(self, model: Pretrained, records: Records) -> None:
        """A new head learns numbers near 1 soonest, so it gets a scale that fits the data's."""
        self._mark = decimal_mark((x.place, _amount(x)) for x in records)
        if self.suits(model._head) and self.own_labels(model):
            return
        numbers = np.fromiter((x for x in map(self._score, records) if x is not None), float)
        offset = numbers.mean() if len(numbers) and not model._backbone._is_causal else 0
        factor = math.sqrt(np.square(numbers - offset).sum() / max(len(numbers), 1))
        self.head = Regress.head._replace(scale=(factor if factor > 1e-15 else 1.0, float(offset)))

    def tokenized(self, records: Iterable[Record]) -> Examples:
        if self._mark is None:
            self._mark = decimal_mark((x.place, _amount(x)) for x in records)
        return super().tokenized(records)

    def _score(self, record: Record) -> float | None:
        if (amount := _amount(record)) is None or is_total(record.values["text"]):
            return None
        return amount[1] if self._mark else amount[0]

    def examples(self, record: Record) -> Iterator[Example]:
        if not record.values.keys() & {"score", "label"}:
            yield self.text.unlabelled_example(record)
        elif (score := self._score(record)) is None or self.text.is_blank(record):
            self.text.notes.add("Skipped {} with no text, no score or a total")
        else:
            yield self.text.encoder_example(texts_of(record), [score])

    def begin(self, examples: Examples) -> list[str]:
        least, middle, most = np.quantile(examples.targets, [0, 0.5, 1])
        return [f"Scores run from {least:,.6g} to {most:,.6g}, with a median of {middle:,.6g}"]

    def shown(self, example: Example) -> Iterator[tuple[str, str]]:
        yield from super().shown(example)
        yield "learns", f"{example.targets[0]:.7g}"

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        targets = padded([example.targets for example in batch], 0.0).float()
        loss = (self.logits(model, batch).float() - targets).square().sum() / divisor
        if self.head.scale and loss.requires_grad:  # so that no step depends on the data's unit
            loss.register_hook(lambda grad: grad / self.head.scale[0] ** 2)
        return loss

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        logits, targets, rows = self.outputs(model, batches)
        truth, guess = targets[:, 0], logits[:, 0]
        scores = metrics.regression(truth, guess)
        shown = {"views": lambda: views.of_regressor(truth, guess, rows)}
        return {"loss": scores["rmse"] ** 2, **scores, **shown}

    def predict(self, model: Any, batch: Batch) -> Iterator[Prediction]:
        for (score,) in self.logits(model, batch).tolist():
            yield {"score": score}


def _amount(record: Record) -> Amount | None:
    amount: Amount | None = record.values.get("score", record.values.get("label"))
    return amount
