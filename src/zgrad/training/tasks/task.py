"""What the training loop, the commands and the exporters ask of a task."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.data.layouts import Layout
from zgrad.data.records import Record, Records
from zgrad.data.rows import plain_name
from zgrad.models.families.packing import Packing, padded
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.models.text.tokenizer import Tokenizer
from zgrad.nn import Module
from zgrad.training import ranks
from zgrad.training.batches import Batch, in_parts
from zgrad.training.examples import Example, Examples
from zgrad.training.settings import TrainingSettings, Usage
from zgrad.training.tasks.labels import Thresholds, unknown_label
from zgrad.training.tasks.metrics import Scores
from zgrad.training.tasks.tokenizing import RowTokenizer

__all__ = ["Objective", "Prediction", "Scores", "Task", "padded"]

Prediction = dict[str, Any]


class Objective:
    """The part of a task that the loop needs: a loss to lower, and scores to report."""

    unit = "nats a row"  # of the loss
    tracked: Sequence[str] = ()  # the scores that metrics.jsonl has beside the loss
    counted = "tokens"  # what `tokens` counts
    packs = False  # whether rows lie end to end, instead of being padded
    needs_base = False  # to be scored, and so its exports name that
    _longest_shared = 0  # of rows whose common prefixes the model can compute once

    def weight(self, batch: Batch) -> float:
        """The batch's share in a mean over several."""
        return len(batch)

    def tokens(self, batch: Batch) -> int:
        """What the progress bar counts."""
        return sum(len(example.tokens) for example in batch)

    def _shares(self, batch: Batch) -> bool:
        return self.packs and max(len(x.tokens) for x in batch) <= self._longest_shared

    def size(self, batch: Batch) -> int:
        """How many tokens the model computes for it."""
        if self._shares(batch):
            return len(Packing.of([example.tokens for example in batch], shared=True).tokens)
        lengths = [len(example.tokens) for example in batch]
        return sum(lengths) if self.packs else len(lengths) * max(lengths)

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        """The sum of the batch's losses, over `divisor`."""
        raise NotImplementedError

    def losses(
        self, model: Any, batches: Sequence[Batch], divisor: float
    ) -> list[Callable[[], Tensor]]:
        """This rank's parts of a step's loss. Each is called, and gets its backward, in turn.

        Every rank is given the whole step.
        """
        own = in_parts(ranks.own_rows(batches), self.size)
        return [functools.partial(self.loss, model, batch, divisor) for batch in own]

    def state(self) -> dict[str, Any]:
        """Whatever a checkpoint must keep for it."""
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        """Takes its `state` back, as a run resumes."""

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        """The mean "loss" and any others. Each rank has its own batches; see `ranks.total`.

        "views" may be a function that gives the report's views of these rows. Only the leader
        calls it, while the model has the weights that were scored.
        """
        raise NotImplementedError

    def shown(self, example: Example) -> Iterable[tuple[str, str]]:
        """For a dry run: what the model "reads" and what it "learns", each under its heading."""
        raise NotImplementedError

    @no_grad()
    def evaluate(self, model: Module, batches: Iterable[Batch]) -> Scores:
        was_training = model.training
        scores = self.scores(model.eval(), in_parts(batches, self.size))
        model.train(was_training)
        return scores


class Task(Objective):
    """A way to learn from rows of text. An instance serves one model."""

    head: HeadConfig  # that the model needs. `survey` may give it labels
    layouts: ClassVar[Sequence[Layout]]  # the columns that it learns from
    input_layout: ClassVar[Layout | None] = None  # those that `predict` reads, if it predicts
    target_type: ClassVar[type] = int  # or float
    stratified_by: ClassVar[str] = ""  # a column, of whose every value a share is held out
    options: ClassVar[Sequence[str]] = ()  # that apply to it, and not to every task
    generates: ClassVar[bool] = False  # and so exports its stop tokens
    needs_naming: ClassVar[bool] = False  # by --task, if the data has columns that it does not read
    prints_json: ClassVar[bool] = False  # whether `predict` prints JSON Lines, and not CSV
    groups_by_length: ClassVar[bool] = True  # or else a batch's rows are drawn at random

    def __init__(self, model: Pretrained, tokenizer: Tokenizer, usage: Usage) -> None:
        """The model's weights may still be unset."""
        self.usage, self.text = usage, RowTokenizer(tokenizer, usage.max_length, model)
        self.packs = usage.data.strict  # or else dropout must fall as in a run of version 1 or 2
        self._longest_shared = model._backbone._longest_shared
        if self.suits(model._head):
            self.head = model._head

    @classmethod
    def suits(cls, head: HeadConfig) -> bool:
        """Whether a model that already has this head does the task."""
        return (head.name, head.problem_type) == (cls.head.name, cls.head.problem_type)

    @classmethod
    def defaults(cls, model: Pretrained, tokenizer: Tokenizer, full: bool) -> dict[str, Any]:  # noqa: ARG003
        """Those of a run's `TrainingSettings` that differ from other tasks'."""
        return {}

    def check_settings(self, settings: TrainingSettings, examples: Examples) -> None:
        """Raises if a run could learn nothing from these examples."""

    def own_labels(self, model: Pretrained) -> Sequence[str]:
        """Those of the model's head, if that is trained, and of the kind that this task needs."""
        is_usable = model._head.name == self.head.name and not model._has_new_head
        return model._head.labels if is_usable else ()

    def label_number(self, label: str) -> int:
        if (number := self._label_numbers.get(plain_name(label))) is None:
            raise unknown_label(label, self.head.labels)
        return number

    @functools.cached_property
    def _label_numbers(self) -> dict[str, int]:
        return {plain_name(label): number for number, label in enumerate(self.head.labels)}

    def doubt(self, model: Pretrained, records: Records) -> None:
        """If only the columns chose this task, raises where their values suggest another."""

    def survey(self, model: Pretrained, records: Records) -> None:
        """Before a run, learns from all its rows what `head` and `usage` should be."""

    def begin(self, examples: Examples) -> list[str]:
        """Sees a run's training examples, and returns anything to tell the user of them."""
        return []

    def inputs(self, record: Record) -> Iterable[Sequence[str]]:
        """The texts that lead up to each of the row's targets. Rows that agree here are copies."""
        roles = self.input_layout.roles if self.input_layout else self.layouts[0].roles
        return [[str(record.values.get(role, "")) for role in roles]]

    def pair(self, record: Record) -> Sequence[str]:
        """The row's two texts, if it compares two. A row that has them reversed is a copy."""
        second = record.values.get("text_pair")
        return (record.values["text"], second) if second else ()

    def examples(self, record: Record) -> Iterable[Example]:
        """For `predict`, whose rows have no targets, exactly one."""
        raise NotImplementedError

    def varied(self, example: Example, seed: Sequence[int]) -> Example:
        """The example as one epoch trains on it. Any randomness must come from `seed`."""
        return example

    def decide_at(self, threshold: str) -> list[str]:
        """Takes `--threshold`, if that is among its `options`. Returns anything to tell of it."""
        self._thresholds = Thresholds(threshold, self._thresholds.labels)
        return []

    @functools.cached_property
    def _thresholds(self) -> Thresholds:
        return Thresholds(None, self.head.labels)

    def shown(self, example: Example) -> Iterable[tuple[str, str]]:
        yield "reads", self.text.decoded(example.tokens)

    def use_prompt(self, name: str) -> None:
        """Takes `--prompt-name`, if that is among its `options`."""
        raise NotImplementedError

    def predict(self, model: Any, batch: Batch) -> Iterable[Prediction]:
        """What to print for each example, between its row's number and its text."""
        raise NotImplementedError

    def tokenized(self, records: Iterable[Record]) -> Examples:
        examples = self.text.noting(records, self.examples, self.usage.data.strict)
        return Examples(examples, self.target_type)

    def outputs(
        self,
        model: Any,
        batches: Iterable[Batch],
        width: int = 1,
        targets: Callable[[Example], Any] = lambda example: example.targets,
    ) -> tuple[Array, Array, Array]:
        """Every rank's logits (rows, labels), `targets` (rows, `width`) and `row` numbers."""
        labels = len(self.head.labels)
        found = [np.empty((0, labels + width + 1))]
        for batch in batches:
            logits = values_of(self.logits(model, batch).float())
            found.append(np.hstack([logits, list(map(targets, batch)), [[x.row] for x in batch]]))
        whole = ranks.gathered(np.concatenate(found))
        return whole[:, :labels], whole[:, labels:-1], whole[:, -1].astype(np.int64)

    def logits(self, model: Any, batch: Batch, packing: Packing | None = None) -> Tensor:
        """What the model's head gives for the batch, which is packed in the usual way or so."""
        rows, types = [x.tokens for x in batch], None
        mask: Packing | Tensor
        if self.packs:
            mask = packing or Packing.of(rows, self._shares(batch))
            ids = mask.ids
        else:
            ids = padded(rows, self.text.tokenizer.pad_id)
            mask = padded([[True] * len(row) for row in rows], False)
        if model._token_types > 1 and any(len(example.token_types) for example in batch):
            each = [x.token_types if len(x.token_types) else [0] * len(x.tokens) for x in batch]
            types = padded([np.concatenate(each)] if self.packs else each, 0)
        logits: Tensor = model(ids, mask, token_type_ids=types).logits
        return logits
