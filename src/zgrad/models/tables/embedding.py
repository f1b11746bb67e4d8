"""From a record's raw values to a vector for each column."""

import itertools
from collections.abc import Sequence

import numpy as np

from zgrad import nn
from zgrad.backends.nnpa import offload
from zgrad.backends.storage import Array
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.tables.config import Lookup, Scale, TableConfig
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor, zeros
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.random import rand, rand_like, randn
from zgrad.ops.tensor.searching import searchsorted

# What belongs to one bin or one value sees few rows, so it learns at this share of the rate.
_SLOW = 0.3
_UNKNOWN, _FIRST_VALUE = 0, 2  # rows of a lookup's table, with that for no value between them
_HIDDEN_SHARE = 0.1  # of exact values in training, so that the model also copes with new ones
_LARGEST = float(np.finfo(np.float32).max)


def uniform(*shape: int, inputs: int) -> nn.Parameter:
    return nn.Parameter((rand(*shape) * 2 - 1) * inputs**-0.5)


def calendar(days: Tensor) -> Tensor:
    """From (dates, batch) days since 1970, the days of the week, month and year, and the time.

    Years begin in March, which puts the leap day last.
    """

    def over(x: Tensor, divisor: int) -> Tensor:
        return (x / divisor).floor()

    with offload("off"):  # the NNPA would keep only three digits of a raw number
        whole = days.floor()
        day = whole + 719468  # since the year 0
        day = day - 146097 * over(day, 146097)  # of 400 years
        year = over(day - over(day, 1460) + over(day, 36524) - over(day, 146096), 365)
        of_year = day - (365 * year + over(year, 4) - over(year, 100))
        of_month = of_year - over(153 * over(5 * of_year + 2, 153) + 2, 5)
        of_week = whole + 3 - 7 * over(whole + 3, 7)
        return cat([of_week, of_month, of_year, days - whole])


def _padded(rows: Sequence[Sequence[float] | Array], fill: float = 0) -> Tensor:
    array = np.full((len(rows), max(map(len, rows))), fill, np.float32)
    for row, numbers in zip(array, rows, strict=True):
        row[: len(numbers)] = np.minimum(numbers, _LARGEST)
    return from_numpy(array)


class NumberEmbedding(nn.Module):
    """A learned piecewise-linear curve for each number (Gorishniy et al., arXiv 2203.05556)."""

    starts: Tensor  # (numbers, 1, bins), as are the next two
    slopes: Tensor
    centres: Tensor
    shapes: Tensor  # (numbers, bins, 2)

    def __init__(self, scales: Sequence[Scale], width: int) -> None:
        super().__init__()
        self.register_buffer("starts", _padded([x.edges[:-1] for x in scales])[:, None])
        self.register_buffer("slopes", _padded([1 / np.diff(x.edges) for x in scales])[:, None])
        self.register_buffer("centres", _padded([x.centres for x in scales])[:, None])
        shapes = [np.diff(x.ranks) for x in scales], [np.diff(x.sizes) for x in scales]
        self.register_buffer("shapes", cat([_padded(rises)[..., None] for rises in shapes], 2))
        # A curve starts as a mix of two smooth shapes, and then each bin bends it.
        self.mix = uniform(len(scales), 2, width, inputs=width)
        self.bends = nn.Parameter(zeros(len(scales), self.shapes.shape[1], width))
        self.missing = nn.Parameter(zeros(len(scales), 1, width))

    def forward(self, numbers: Tensor) -> Tensor:
        """From (numbers, batch) to (numbers, batch, width). The mean of those present is zero."""
        is_missing = numbers.isnan()[..., None]
        filled, absent = numbers[..., None].masked_fill(is_missing, 0), is_missing.float()
        with offload("off"):  # as in `calendar`
            ramps = ((filled - self.starts) * self.slopes).clamp(0, 1) - self.centres
        curves = ramps @ (self.shapes @ self.mix + _SLOW * self.bends)
        return curves * (1 - absent) + absent * self.missing


class ExactValues(nn.Module):
    """Finds numbers in lists of known values."""

    values: Tensor  # (numbers, values)

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        super().__init__()
        self.register_buffer("values", _padded([[*x.values, _LARGEST] for x in lookups], _LARGEST))

    def forward(self, numbers: Tensor) -> Tensor:
        """From (numbers, batch) to their codes, with -2 for any that is not listed."""
        codes = searchsorted(self.values, numbers).clamp(max=self.values.shape[1] - 1)
        is_unknown = self.values.gather(1, codes) != numbers
        if self.training:
            is_unknown = is_unknown | (rand_like(numbers) < _HIDDEN_SHARE)
        return codes.masked_fill(is_unknown, -_FIRST_VALUE)


class CategoryEmbedding(nn.Module):
    sizes: Tensor  # (categories, 1), of each one's rows in the table
    offsets: Tensor

    def __init__(self, lookups: Sequence[Lookup], width: int) -> None:
        super().__init__()
        sizes = [len(x.counts) for x in lookups]
        self.register_buffer("sizes", tensor(sizes)[:, None])
        self.register_buffer("offsets", tensor([0, *itertools.accumulate(sizes[:-1])])[:, None])
        # A row that training never reaches stays at zero, amid the others.
        is_known = cat([tensor([0.0] * _FIRST_VALUE + [1.0] * (n - _FIRST_VALUE)) for n in sizes])
        self.weight = nn.Parameter(randn(sum(sizes), width) * is_known[:, None] * width**-0.5)
        self._shares = [tensor(x.counts) / sum(x.counts) for x in lookups]

    def forward(self, codes: Tensor) -> Tensor:
        """From (categories, batch) to (categories, batch, width)."""
        rows = codes + _FIRST_VALUE
        rows = rows.masked_fill((rows < 0) | (rows >= self.sizes), _UNKNOWN)
        return _SLOW * F.embedding(rows + self.offsets, self.weight)

    def mean(self) -> Tensor:
        """(categories, width), over the training rows."""
        tables = self.weight.split([len(shares) for shares in self._shares])
        return _SLOW * cat([x[None] @ table for x, table in zip(self._shares, tables, strict=True)])


class ColumnEmbeddings(nn.Module):
    """All of a table model's preprocessing. It is made of ordinary ops, so an export holds it."""

    dates: Tensor  # each has places among the numbers
    scaled: Tensor
    matched: Tensor

    def __init__(self, config: TableConfig) -> None:
        super().__init__()
        width, lookups = config.embedding, [*config.exact, *config.lookups]
        for name, places in (
            ("dates", config.dates),
            ("scaled", [x.source for x in config.scales]),
            ("matched", [x.source for x in config.exact]),
        ):
            self.register_buffer(name, from_numpy(np.array(places, np.int64)))
        self.numbers = NumberEmbedding(config.scales, width) if config.scales else None
        self.exact = ExactValues(config.exact) if config.exact else None
        self.categories = CategoryEmbedding(lookups, width) if lookups else None
        self.bias = uniform(len(config.owners), width, inputs=width)

    def forward(self, numbers: Tensor | None, categories: Tensor | None) -> Tensor:
        """From (batch, numbers) and (batch, categories) to (batch, embeddings, width)."""
        parts, codes = [], [] if categories is None else [categories.t()]
        if self.numbers is not None and numbers is not None:
            numbers = numbers.t()
            if len(self.dates):
                numbers = cat([numbers, calendar(numbers.index_select(0, self.dates))])
            parts.append(self.numbers(numbers.index_select(0, self.scaled)))
            if self.exact is not None:
                codes.insert(0, self.exact(numbers.index_select(0, self.matched)))
        if self.categories is not None:
            parts.append(self.categories(cat(codes)))
        return cat([part.transpose(0, 1) for part in parts], 1) + self.bias

    def mean(self) -> Tensor:
        """(embeddings, width): those of an average training row that lacks no number."""
        of_categories = [] if self.categories is None else [self.categories.mean()]
        return cat([zeros(len(self.scaled), self.bias.shape[1]), *of_categories]) + self.bias
