"""What a task can show in a report. A view holds numbers and names, and never a row's text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from zgrad.backends.storage import Array

_CALIBRATION_BINS = 10
_MOST_CURVES = 6  # of classes, each against the rest


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]  # of names, numbers, or None for no value


class Bars(NamedTuple):
    title: str
    values: Mapping[str, float]  # in the order to show


class Confusion(NamedTuple):
    title: str
    labels: Sequence[str]
    truth: ArrayLike  # (rows,) of numbers of labels
    guess: ArrayLike


class Curve(NamedTuple):
    title: str
    x_name: str
    y_name: str
    series: Mapping[str, tuple[ArrayLike, ArrayLike]]  # each one's xs and ys
    diagonal: bool = False  # whether to draw y = x


class Scatter(NamedTuple):
    title: str
    x_name: str
    y_name: str
    xs: ArrayLike
    ys: ArrayLike
    diagonal: bool = False


class Thresholds(NamedTuple):
    """Precision against recall, at a threshold that the reader chooses."""

    title: str
    is_positive: ArrayLike  # (rows,)
    chances: ArrayLike


class WorstRows(NamedTuple):
    """Of all the validation rows, of which the report shows those with the highest losses."""

    title: str
    rows: ArrayLike  # each one's `Example.row`
    losses: ArrayLike
    columns: Mapping[str, Sequence[Any] | Array] = {}  # more to say of each
    measure: str = "loss"  # what `losses` are


View = Table | Bars | Confusion | Curve | Scatter | Thresholds | WorstRows


def by_label(title: str, classes: Mapping[str, Mapping[str, Any]]) -> Table:
    """Of the "classes" that `metrics` gives."""
    rows = [(label, *scores.values()) for label, scores in classes.items()]
    return Table(title, ("label", "precision", "recall", "F1", "count"), rows)


def of_classifier(
    labels: Sequence[str], truth: ArrayLike, chances: ArrayLike, rows: ArrayLike
) -> Iterator[View]:
    """`truth` and `rows` are (rows,), and `chances` is (rows, labels)."""
    truth, chances = np.asarray(truth, np.int64), np.asarray(chances, np.float64)
    guess, names = chances.argmax(1), np.array(labels, object)
    counts, guessed, right = (
        np.bincount(x, minlength=len(labels)) for x in (truth, guess, truth[truth == guess])
    )
    yield Confusion("Confusion matrix", labels, truth, guess)
    yield Table(
        "Scores by class",
        ("class", "precision", "recall", "F1", "rows"),
        [
            (label, hits / max(said, 1), hits / max(count, 1), 2 * hits / (count + said), count)
            for label, count, said, hits in zip(labels, counts, guessed, right, strict=True)
            if count + said
        ],
    )
    rarest = [n for n in np.argsort(counts, kind="stable") if 0 < counts[n] < len(truth)]
    shown = sorted(rarest[:_MOST_CURVES])
    for n in shown:
        yield Thresholds(f"Precision against recall for {labels[n]}", truth == n, chances[:, n])
    if shown:
        curves = {labels[n]: _roc(truth == n, chances[:, n]) for n in shown}
        yield Curve("ROC curve", "false positive rate", "true positive rate", curves, diagonal=True)
        curves = {labels[n]: _calibration(truth == n, chances[:, n]) for n in shown}
        yield Curve("Calibration", "predicted chance", "share of rows", curves, diagonal=True)
    losses = -np.log(np.maximum(chances[np.arange(len(truth)), truth], np.finfo(np.float32).tiny))
    said = {"label": names[truth], "predicted": names[guess], "its chance": chances.max(1)}
    yield WorstRows("Worst rows", rows, losses, said)


def of_regressor(truth: ArrayLike, guess: ArrayLike, rows: ArrayLike) -> Iterator[View]:
    """Each is (rows,)."""
    truth, guess = np.asarray(truth, np.float64), np.asarray(guess, np.float64)
    yield Scatter("Predicted against true", "true", "predicted", truth, guess, diagonal=True)
    yield Scatter("Residuals", "predicted", "true minus predicted", guess, truth - guess)
    said = {"true": truth, "predicted": guess}
    yield WorstRows("Worst rows", rows, np.abs(truth - guess), said, "error")


def at_least(thresholds: Array, chances: Array) -> Array:
    """How many of the chances reach each threshold."""
    return len(chances) - np.searchsorted(np.sort(chances), thresholds)


def _roc(is_positive: Array, chances: Array) -> tuple[Array, Array]:
    thresholds = np.append(np.inf, np.unique(chances)[::-1])
    negatives, positives = chances[~is_positive], chances[is_positive]
    return (
        at_least(thresholds, negatives) / len(negatives),
        at_least(thresholds, positives) / len(positives),
    )


def _calibration(is_positive: Array, chances: Array) -> tuple[Array, Array]:
    """The mean chance and the share of positives, in each tenth of 0 to 1 that has rows."""
    bins = np.minimum(chances * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    counts = np.bincount(bins)
    chance, share = (np.bincount(bins, x)[counts > 0] for x in (chances, is_positive))
    return chance / counts[counts > 0], share / counts[counts > 0]
