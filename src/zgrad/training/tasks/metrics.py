"""The scores of predictions, as scikit-learn and seqeval define them. NaN where there is none."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from zgrad.backends.storage import Array

Scores = dict[str, Any]
Entity = tuple[str, int, int]  # its kind, its first word, and the word after its last


def softmax(logits: Array) -> Array:
    """In float64, since float32 would make ties of all confident rows."""
    powers = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    chances: Array = powers / powers.sum(-1, keepdims=True)
    return chances


def sigmoid(logits: Array) -> Array:
    chances: Array = np.exp(-np.logaddexp(0, -logits.astype(np.float64)))
    return chances


def perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


def mean_ranks(numbers: Array) -> Array:
    """From 1. Equal numbers share the mean of their places."""
    _, which, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    ranks: Array = (counts.cumsum() - (counts - 1) / 2)[which]
    return ranks


def _ratio(above: float, below: float) -> float:
    return float(above / below) if below else math.nan


def _mean(numbers: Iterable[float]) -> float:
    defined = [number for number in numbers if not math.isnan(number)]
    return _ratio(sum(defined), len(defined))


def auc(is_positive: Array, scores: Array) -> float:
    """The area under the ROC curve: how often a positive row outscores a negative one."""
    positives = int(is_positive.sum())
    wins = mean_ranks(scores)[is_positive].sum() - positives * (positives + 1) / 2
    return _ratio(wins, positives * (len(scores) - positives))


def average_precision(is_positive: Array, scores: Array) -> float:
    """Each distinct score is the threshold in turn, from the highest."""
    which = np.unique(-scores, return_inverse=True)[1]
    found, chosen = np.bincount(which, is_positive).cumsum(), np.bincount(which).cumsum()
    precision, recall = found / chosen, found / max(found[-1], 1)
    return float((precision * np.diff(recall, prepend=0)).sum()) if recall[-1] else math.nan


def _hits(rows: int, guessed: int, right: int) -> Scores:
    return {
        "precision": float(right / max(guessed, 1)),
        "recall": float(right / max(rows, 1)),
        "f1": float(2 * right / max(rows + guessed, 1)),
    }


def by_label(counts: Array, labels: Sequence[str]) -> Scores:
    """From (3, labels) of how often each is true, is guessed, and is both.

    The precision, recall and F1 of all together, and under "classes" of each that occurs.
    """
    classes = {
        label: _hits(*own) | {"rows": own[0]}
        for label, own in zip(labels, counts.T.tolist(), strict=True)
        if any(own)
    }
    return _hits(*counts.sum(1).tolist()) | {"classes": classes}


def classification(
    truth: Array, chances: Array, labels: Sequence[str], guess: Array | None = None
) -> Scores:
    """`truth` and `guess` (rows) are classes, and `chances` is (rows, labels).

    The guess is by default the likeliest class, and may be -1 for none. Of two labels, the second
    is the positive one. With more, each that occurs takes its turn, and their scores are averaged.
    """
    guess = chances.argmax(1) if guess is None else guess
    counted = truth, guess[guess >= 0], truth[truth == guess]
    counts = np.stack([np.bincount(x, minlength=len(labels)) for x in counted])
    classes = by_label(counts, labels)["classes"]
    positives = [1] if len(labels) == 2 else np.flatnonzero(counts[0]).tolist()
    return {
        "accuracy": float(np.mean(truth == guess)),
        "f1": _mean(scores["f1"] for scores in classes.values()),
        "auc": _mean(auc(truth == n, chances[:, n]) for n in positives),
        "average_precision": _mean(average_precision(truth == n, chances[:, n]) for n in positives),
        "rows": len(truth),
        "classes": classes,
    }


def multilabel(truth: Array, guess: Array, labels: Sequence[str]) -> Scores:
    """Both are (rows, labels) of booleans. F1 is micro-averaged."""
    return by_label(np.stack([x.sum(0) for x in (truth, guess, truth & guess)]), labels)


def regression(truth: Array, guess: Array) -> Scores:
    """Both are (rows)."""
    truth = truth.astype(np.float64)
    error = np.square(truth - guess).mean()
    a, b = (mean_ranks(x) - (len(x) + 1) / 2 for x in (truth, guess))
    return {
        "rmse": math.sqrt(error),
        "spearman": _ratio((a * b).sum(), math.sqrt((a * a).sum() * (b * b).sum())),
        "r2": 1 - _ratio(error, truth.var()),
        "rows": len(truth),
    }


def split_tag(tag: str) -> tuple[str, str]:
    """Its place in an entity, one of BIES or else O, and the entity's kind.

    BILOU's L and U are E and S. A bare kind, as in the IO scheme, continues an entity.
    """
    if tag.upper() == "O":
        return "O", ""
    place, dash, kind = tag[:1].upper(), tag[1:2], tag[2:]
    if place in "BIESLU" and (dash in ("-", "_") or not dash):
        return {"L": "E", "U": "S"}.get(place, place), kind or "_"
    return "I", tag


def entities(tags: Sequence[str]) -> list[Entity]:
    """As the CoNLL evaluation reads them: an I- that continues nothing begins an entity."""
    found: list[Entity] = []
    open_kind = ""
    for number, (place, kind) in enumerate(map(split_tag, tags)):
        if place in "IE" and kind == open_kind:
            found[-1] = kind, found[-1][1], number + 1
        elif kind:
            found.append((kind, number, number + 1))
        open_kind = kind if place in "BI" else ""
    return found
