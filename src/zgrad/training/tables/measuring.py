"""What is measured on the training rows before the first step."""

import itertools
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any

import numpy as np

from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.data.columns import Description
from zgrad.models.tables.config import Lookup, Scale, TableConfig
from zgrad.models.tables.embedding import calendar
from zgrad.training.tables.rows import Rows, numbers_and_categories
from zgrad.training.tasks.metrics import mean_ranks

_SAMPLE = 100_000  # rows
_BINS, _MOST_BINS_IN_ALL = 64, 4096
_FEWEST_EXACT, _MOST_EXACT = 33, 4096  # values of a number
_JAGGED = 2.5  # times the variance that chance explains
_PASSES = 5  # of backfitting
_TELLING = 0.9, 0.98  # shares of the variation that give a class away, and a number
_MOST_INPUTS = 384  # of the first layer, beyond which embeddings get narrower


def measured_config(
    rows: Rows, inputs: Description, labels: list[str], time_column: str | None, **sizes: Any
) -> TableConfig:
    """`sizes` are those of the model that were asked for."""
    numbers, categories = numbers_and_categories(inputs)
    sample, targets = rows.sample(_SAMPLE), rows.targets
    raw, ranks = sample.numbers.take(sample.places, 1), mean_ranks(sample.targets)
    dates = [place for place, column in enumerate(numbers) if column.kind == "date"]
    parts = [*raw, *calendar(from_numpy(raw[dates])).numpy()]
    bins = int(np.clip(_MOST_BINS_IN_ALL // max(len(parts), 1), 8, _BINS))
    scales = [x for place, part in enumerate(parts) if (x := _scale(place, part, bins))]
    # No later row will have an earlier one's time.
    jagged = [
        n for n, x in enumerate(raw) if numbers[n].name != time_column and _is_jagged(x, ranks)
    ]
    left = _unexplained(sample, ranks) if jagged else ranks
    exact = [_exact_values(n, raw[n]) for n in jagged if _is_jagged(raw[n], left)]
    codes = sample.codes.take(sample.places, 1)
    lookups = [
        Lookup(source=n, counts=np.bincount(codes[n] + 2, minlength=len(x.categories) + 2).tolist())
        for n, x in enumerate(categories)
    ]
    if not (embeddings := len(scales) + len(exact) + len(lookups)):
        raise ValueError("no column varies among the training rows, so there is nothing to learn")
    usual: dict[str, Any] = {"members": 16, "layers": 2, "width": 128, "dropout": 0.05}
    counts = np.bincount(targets, minlength=len(labels)) + 0.5 if labels else np.zeros(0)
    return TableConfig(
        numbers=[column.name for column in numbers],
        categories=[column.name for column in categories],
        dates=dates,
        scales=scales,
        exact=exact,
        lookups=lookups,
        labels=labels,
        priors=(counts / counts.sum()).tolist(),
        mean=0.0 if labels else float(targets.mean()),
        spread=1.0 if labels else float(targets.std()) or 1.0,
        embedding=int(np.clip(_MOST_INPUTS // embeddings, 2, 8)),
        **usual | sizes,
    )


def _scale(source: int, values: Array, bins: int) -> Scale | None:
    """None if the number is always missing, or is always there and the same."""
    present = np.sort(values[~np.isnan(values)]).astype(np.float64)
    if not len(present) or (present[0] == present[-1] and len(present) == len(values)):
        return None
    if len(edges := np.unique(present)) > bins + 1:
        edges = np.unique(present[np.linspace(0, len(present) - 1, bins + 1).round().astype(int)])
    if len(edges) == 1:  # only whether it is missing can matter
        zeros = [0.0, 0.0]
        return Scale(source=source, edges=[0.0, 1.0], centres=[0.0], ranks=zeros, sizes=zeros)
    below, up_to = (np.searchsorted(present, edges, side) for side in ("left", "right"))
    ranks = np.array([NormalDist().inv_cdf(x) for x in (below + up_to) / (2 * len(present))])
    sizes = (edges - present.mean()) / present.std()
    within = [present[a:b] for a, b in itertools.pairwise(up_to)]
    parts = np.array([(x - edge).sum() for x, edge in zip(within, edges, strict=False)])
    return Scale(
        source=source,
        edges=edges.tolist(),
        centres=((parts / np.diff(edges) + len(present) - up_to[1:]) / len(present)).tolist(),
        ranks=(ranks / np.interp(present, edges, ranks).std()).tolist(),
        sizes=(sizes / np.sqrt(1 + (sizes / 3) ** 2)).tolist(),
    )


def _is_jagged(values: Array, targets: Array) -> bool:
    """Whether neighbouring values differ in their targets, as the numbers of branches may.

    An F-test, of how far each value's mean target lies from the middle of its two neighbours'.
    """
    is_present = ~np.isnan(values)
    _, which, counts = np.unique(values[is_present], return_inverse=True, return_counts=True)
    repeats, targets = len(which) - len(counts), targets[is_present]
    if len(counts) < _FEWEST_EXACT or repeats < 0.3 * len(which):
        return False
    means = np.bincount(which, targets) / counts
    noise = np.square(targets - means[which]).sum() / repeats
    spreads = 4 / counts[1:-1] + 1 / counts[:-2] + 1 / counts[2:]
    return bool((np.diff(means, 2) ** 2 / spreads).mean() > _JAGGED * noise)


def _groups(rows: Rows, bins: int) -> Iterator[Array]:
    """For each column, each row's bin or category. They count from 0, with none empty."""
    binned = (
        np.where(np.isnan(x), -1, mean_ranks(x) * bins // len(x))
        for x in (column[rows.places] for column in rows.numbers)
    )
    for groups in itertools.chain(binned, (column[rows.places] for column in rows.codes)):
        yield np.unique(groups, return_inverse=True)[1]


def _unexplained(rows: Rows, targets: Array) -> Array:
    """What is left once each column's own effect, in coarse bins, is taken away."""
    left: Array = targets - targets.mean()
    columns = [groups.astype(np.int16) for groups in _groups(rows, _FEWEST_EXACT - 1)]
    for groups in columns * _PASSES:
        left -= (np.bincount(groups, left) / (np.bincount(groups) + 1))[groups]
    return left


def _exact_values(source: int, values: Array) -> Lookup:
    known, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    kept = repeated(counts, _MOST_EXACT)
    others = len(values) - counts[kept].sum()
    return Lookup(
        source=source, values=known[kept].tolist(), counts=[int(others), 0, *counts[kept].tolist()]
    )


def repeated(counts: Array, most: int) -> Array:
    """The places of the commonest values. Those seen once teach the model what a new one means."""
    commonest = np.argsort(-counts, kind="stable")[:most]
    return np.sort(commonest[counts[commonest] > 1])


def giveaways(rows: Rows, config: TableConfig) -> Iterator[str]:
    """The columns that each tell nearly all about the target."""
    sample = rows.sample(_SAMPLE)
    targets, count = sample.targets, len(sample)
    if count < 20 or targets.min() == targets.max():
        return
    ranks, bins = mean_ranks(targets), min(256, count // 4)
    for name, groups in zip(config.columns, _groups(sample, bins), strict=True):
        sizes = np.bincount(groups)
        # Each row is guessed from the others in its group, or else from all the rows.
        others, has_others = np.maximum(sizes[groups] - 1, 1), sizes[groups] > 1
        if config.labels:
            pairs = groups * len(config.labels) + targets
            chances = np.bincount(targets)[targets] / count
            right = np.where(has_others, (np.bincount(pairs)[pairs] - 1) / others, chances)
            is_telling = 1 - (1 - right.mean()) / (1 - chances.mean()) >= _TELLING[0]
        else:
            means = (np.bincount(groups, ranks)[groups] - ranks) / others
            errors = ranks - np.where(has_others, means, ranks.mean())
            is_telling = 1 - np.square(errors).mean() / ranks.var() >= _TELLING[1]
        if is_telling:
            yield name
