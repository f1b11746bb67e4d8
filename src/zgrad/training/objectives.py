"""What a model is trained to do, and how it is scored."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from zgrad import nn
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import no_grad
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.ops.nn.losses.linear_cross_entropy import IGNORED
from zgrad.ops.tensor.creation import tensor
from zgrad.training import team
from zgrad.training.batches import Batch, in_parts

Scores = dict[str, Any]


class Objective(Protocol):
    def weight(self, batch: Batch) -> float:
        """The batch's share in a mean over several."""

    def tokens(self, batch: Batch) -> int: ...

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        """The sum of the batch's losses, over `divisor`."""

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        """Of all the ranks' batches. "loss" is the mean in which every target weighs the same."""


@no_grad()
def evaluate(objective: Objective, model: nn.Module, batches: Iterable[Batch]) -> Scores:
    was_training = model.training
    scores = objective.scores(model.eval(), in_parts(batches))
    model.train(was_training)
    return scores


class NextToken:
    def tokens(self, batch: Batch) -> int:
        """Those that are predicted."""
        return int(np.count_nonzero(values_of(batch.targets) != IGNORED))

    weight = tokens

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        # Padding is on the right, where no earlier token sees it, so there is no mask.
        # Dynamic RoPE stretches a row by its own length, through its last target.
        learned = values_of(batch.targets) != IGNORED
        lengths = learned.shape[1] + 1 - learned[:, ::-1].argmax(1)
        hidden = model._hidden_states(batch.inputs, lengths=tuple(lengths.tolist()))
        loss: Tensor = model._loss(hidden, batch.targets, divisor)
        return loss

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        sums = [(self.loss(model, batch, 1).item(), self.tokens(batch)) for batch in batches]
        total, tokens = team.total(np.reshape(sums, (-1, 2)).sum(0)).tolist()
        perplexity = math.inf if total > 700 * tokens else math.exp(total / tokens)
        return {"loss": total / tokens, "perplexity": perplexity, "tokens": int(tokens)}


def logits_of(model: Any, batch: Batch) -> Tensor:
    types = batch.token_types if model._token_types > 1 else None
    logits: Tensor = model(batch.inputs, batch.mask, token_type_ids=types).logits
    return logits


class Classification:
    def __init__(self, labels: Sequence[str], class_weights: Sequence[float] | None = None) -> None:
        self._labels = labels
        self._weights = tensor(class_weights or [1.0] * len(labels))

    def weight(self, batch: Batch) -> float:
        return float(values_of(self._weights)[values_of(batch.targets)].sum(dtype=np.float64))

    def tokens(self, batch: Batch) -> int:
        return batch.inputs.numel() if batch.mask is None else int(values_of(batch.mask).sum())

    def loss(self, model: Any, batch: Batch, divisor: float) -> Tensor:
        logits = logits_of(model, batch)
        return F.cross_entropy(logits, batch.targets, self._weights, reduction="sum") / divisor

    def scores(self, model: Any, batches: Iterable[Batch]) -> Scores:
        loss, pairs = 0.0, list[tuple[int, int]]()
        for batch in batches:
            logits = logits_of(model, batch)
            loss += F.cross_entropy(logits, batch.targets, reduction="sum").item()
            pairs += zip(batch.targets.tolist(), logits.argmax(1).tolist(), strict=True)
        scores = classification_scores(np.array(pairs, np.int64).reshape(-1, 2), self._labels)
        return {"loss": float(team.total(loss)) / scores["rows"], **scores}


def classification_scores(pairs: Array, labels: Sequence[str]) -> Scores:
    """From (rows, 2) of true and predicted classes. F1's mean is over the classes that occur."""
    truth, guess = pairs.T
    counted = truth, guess, truth[truth == guess]
    rows, guessed, right = team.total([np.bincount(x, minlength=len(labels)) for x in counted])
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
