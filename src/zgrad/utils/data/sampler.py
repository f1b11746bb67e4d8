"""The order in which a loader takes samples."""

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from zgrad.backends.dtypes import float64
from zgrad.core.generator import Generator, default_generator
from zgrad.core.tensor import Tensor
from zgrad.ops.tensor.creation import as_tensor
from zgrad.ops.tensor.random import multinomial, randint, randperm

T_co = TypeVar("T_co", covariant=True)
_DRAWN_AT_ONCE = 1 << 16


class Sampler(Generic[T_co]):
    """Yields a dataset's indices. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices, by default as many as there are samples, in a new order each time."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if len(data_source) < 1 or (num_samples is not None and num_samples < 1):
            raise ValueError(
                f"RandomSampler: cannot draw {num_samples or 'any'} of {len(data_source)} samples"
            )

    def __iter__(self) -> Iterator[int]:
        size, count = len(self.data_source), len(self)
        # Endless loaders ask for billions, so the indices are drawn a round at a time.
        per_round = _DRAWN_AT_ONCE if self.replacement else size
        generator = self.generator or default_generator
        if count > per_round:  # so that the later rounds do not depend on what is drawn meanwhile
            generator = Generator().manual_seed(int(generator._next_key()))
        for left in range(count, 0, -per_round):
            if self.replacement:
                yield from randint(size, (min(left, per_round),), generator=generator).tolist()
            else:
                yield from randperm(size, generator=generator)[:left].tolist()

    @property
    def num_samples(self) -> int:
        """How many indices a pass draws."""
        return self._num_samples or len(self.data_source)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a new order each time."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in randperm(len(self), generator=self.generator).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self,
        weights: Sequence[float] | Tensor,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = as_tensor(weights, dtype=float64)
        if self.weights.ndim != 1 or type(num_samples) is not int or num_samples < 1:
            raise ValueError(
                "WeightedRandomSampler: expected a list of weights and a positive integer,"
                f" got shape {list(self.weights.shape)} and {num_samples!r}"
            )
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __iter__(self) -> Iterator[int]:
        drawn = multinomial(self.weights, len(self), self.replacement, generator=self.generator)
        yield from drawn.tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[Any]]):
    """Groups another sampler's indices into lists."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        if type(batch_size) is not int or batch_size < 1:
            raise ValueError(f"batch_size must be a positive integer, got {batch_size!r}")
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __iter__(self) -> Iterator[list[Any]]:
        items = iter(self.sampler)
        while batch := list(itertools.islice(items, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self.sampler), self.batch_size)
        return whole + bool(rest and not self.drop_last)
