"""Datasets."""

import bisect
import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from zgrad.core.generator import Generator
from zgrad.core.tensor import Tensor
from zgrad.ops.checks import array_of
from zgrad.ops.tensor.random import randperm

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """The base class of collections that give a sample for each index.

    A subclass defines `__getitem__` and `__len__`. A `DataLoader` makes batches of it.

    Example:
        >>> class Squares(zgrad.utils.data.Dataset):
        ...     def __len__(self):
        ...         return 3
        ...
        ...     def __getitem__(self, index):
        ...         return {"x": index, "y": index**2}
        >>> next(iter(zgrad.utils.data.DataLoader(Squares(), batch_size=3)))
        {'x': tensor([0, 1, 2]), 'y': tensor([0, 1, 4])}
    """

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: "Dataset[T_co]") -> "Dataset[T_co]":
        return ConcatDataset([self, other])


class IterableDataset(Dataset[T_co]):
    """A stream of samples. A subclass defines `__iter__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} does not define __iter__")

    def __add__(self, other: Dataset[T_co]) -> Dataset[T_co]:
        return ChainDataset([self, other])


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """A dataset whose sample `i` is a tuple of row `i` of each of some tensors.

    Args:
        *tensors: Tensors of shape (samples, ...), which agree in their first size.

    Example:
        >>> data = zgrad.utils.data.TensorDataset(zgrad.eye(3), zgrad.tensor([7, 8, 9]))
        >>> len(data), data[1]
        (3, (tensor([0., 1., 0.]), tensor(8)))
    """

    def __init__(self, *tensors: Tensor) -> None:
        shapes = [list(array_of("TensorDataset", tensor).shape) for tensor in tensors]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(f"TensorDataset: expected tensors of one length, got shapes {shapes}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class StackDataset(Dataset[Any]):
    """Each sample is a tuple, or if the datasets are named a dict, of one sample from each."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset: expected datasets by position or by name, and not both")
        self.datasets = args or kwargs
        lengths = [len(dataset) for dataset in args or kwargs.values()]
        if len(set(lengths)) != 1:
            raise ValueError(f"StackDataset: expected datasets of one length, got {lengths}")
        self._length = lengths[0]

    def __getitem__(self, index: Any) -> Any:
        if isinstance(self.datasets, dict):
            return {name: dataset[index] for name, dataset in self.datasets.items()}
        return tuple(dataset[index] for dataset in self.datasets)

    def __len__(self) -> int:
        return self._length


class ConcatDataset(Dataset[T_co]):
    """The samples of several datasets, one dataset after another."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)
        if not self.datasets or any(isinstance(x, IterableDataset) for x in self.datasets):
            raise ValueError("ConcatDataset: expected datasets with indices; ChainDataset streams")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: Any) -> T_co:
        if not -len(self) <= index < len(self):
            raise IndexError(f"ConcatDataset: there is no sample {index} among {len(self)}")
        position = operator.index(index) % len(self)
        part = bisect.bisect_right(self.cumulative_sizes, position)
        sample: T_co = self.datasets[part][position - (part and self.cumulative_sizes[part - 1])]
        return sample

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[T_co]):
    """The samples of several streams, one stream after another."""

    def __init__(self, datasets: Iterable[Dataset[T_co]]) -> None:
        self.datasets: list[Any] = list(datasets)

    def __iter__(self) -> Iterator[T_co]:
        for dataset in self.datasets:
            if not isinstance(dataset, IterableDataset):
                kind = type(dataset).__name__
                raise TypeError(f"ChainDataset: expected an IterableDataset, got {kind}")
            yield from dataset

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


class Subset(Dataset[T_co]):
    """The samples of a dataset at the given indices."""

    def __init__(self, dataset: Dataset[T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> T_co:
        if isinstance(index, list):
            return self.dataset[[self.indices[i] for i in index]]
        return self.dataset[self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Any]]:
    """Deal a dataset's samples at random into subsets that do not overlap.

    Args:
        dataset: A dataset that has a length.
        lengths: The size of each subset, or fractions that sum to 1.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.

    Returns:
        A list with a `Subset` for each of `lengths`.

    Example:
        >>> train, validation = zgrad.utils.data.random_split(range(10), [0.8, 0.2])
        >>> len(train), len(validation)
        (8, 2)
    """
    total, sizes = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        sizes = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - sum(sizes)):
            sizes[i % len(sizes)] += 1
    if sum(sizes) != total or min(sizes, default=0) < 0:
        raise ValueError(f"random_split: cannot split {total} samples into {list(lengths)}")
    order = randperm(total, generator=generator).tolist()
    edges = itertools.pairwise((0, *itertools.accumulate(sizes)))
    return [Subset(dataset, order[start:end]) for start, end in edges]
