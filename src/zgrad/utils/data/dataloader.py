"""Batches from a dataset."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from zgrad.core.generator import Generator, default_generator
from zgrad.utils.data.collate import default_collate, default_convert
from zgrad.utils.data.dataset import IterableDataset, TensorDataset
from zgrad.utils.data.sampler import BatchSampler, RandomSampler, SequentialSampler

T_co = TypeVar("T_co", covariant=True)


class DataLoader(Generic[T_co]):
    """Iterates over a dataset in batches, once for each `for` loop.

    By default, samples that are tensors or numbers are stacked into a tensor of shape (batch, ...),
    and tuples and dicts of them are stacked field by field.

    Args:
        dataset: A `Dataset`, an `IterableDataset`, or any sequence of samples.
        batch_size: The number of samples in a batch, or None for one sample at a time.
        shuffle: Whether each pass takes the samples in a new random order.
        sampler: An iterable of the indices to take, in place of `shuffle`.
        batch_sampler: An iterable of lists of indices, in place of `batch_size`, `shuffle`,
            `sampler` and `drop_last`.
        num_workers: The number of threads that fetch batches ahead, in order. They are not
            processes, and an `IterableDataset` cannot have them. What a batch draws from the
            generators of zgrad, `random` and `numpy.random` then follows from `generator`.
        collate_fn: A function that makes a batch of a list of samples.
        pin_memory: True only gives a warning, since there is no device to pin memory for.
        drop_last: Whether to leave out a last batch that is not full.
        worker_init_fn: A function that each pass calls with each worker's number. Any seed that it
            gives those three generators is undone, since each batch has its own.
        generator: The source of random numbers. The default is the one that `manual_seed` seeds.
        prefetch_factor: Tunes PyTorch's worker processes, so it has no effect.
        persistent_workers: The same.

    Example:
        >>> from zgrad.utils.data import DataLoader, TensorDataset
        >>> data = TensorDataset(zgrad.ones(5, 3), zgrad.arange(5))
        >>> for x, y in DataLoader(data, batch_size=2):
        ...     print(x.shape, y)
        zgrad.Size([2, 3]) tensor([0, 1])
        zgrad.Size([2, 3]) tensor([2, 3])
        zgrad.Size([1, 3]) tensor([4])
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        *,
        worker_init_fn: Callable[[int], object] | None = None,
        generator: Generator | None = None,
        prefetch_factor: int | None = None,  # noqa: ARG002
        persistent_workers: bool = False,  # noqa: ARG002
    ) -> None:
        self._streams = isinstance(dataset, IterableDataset)
        ordered = bool(shuffle) or sampler is not None
        conflicts = {
            "num_workers cannot be negative": num_workers < 0,
            "sampler and shuffle exclude each other": shuffle and sampler is not None,
            "drop_last needs a batch_size": drop_last and batch_size is None,
            "batch_sampler excludes batch_size, shuffle, sampler and drop_last": (
                batch_sampler is not None and (batch_size != 1 or ordered or drop_last)
            ),
            "an IterableDataset takes no shuffle, sampler, batch_sampler or num_workers": (
                self._streams and (ordered or batch_sampler is not None or num_workers)
            ),
        }
        for message, applies in conflicts.items():
            if applies:
                raise ValueError(f"DataLoader: {message}")
        if pin_memory:
            warnings.warn("DataLoader: there is no device to pin memory for", stacklevel=2)

        self.dataset, self.worker_init_fn = dataset, worker_init_fn
        self.num_workers, self.drop_last, self.generator = num_workers, drop_last, generator
        self.batch_size = batch_size if batch_sampler is None else None
        if self._streams:
            sampler = self.dataset  # the samples stand in for their own indices
        elif shuffle:
            sampler = RandomSampler(self.dataset, generator=generator)
        self.sampler = SequentialSampler(self.dataset) if sampler is None else sampler
        if self.batch_size is not None:
            batch_sampler = BatchSampler(self.sampler, self.batch_size, drop_last)
        self.batch_sampler = batch_sampler
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else default_collate
        )

    def _requests(self) -> Any:
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    def _fetch(self, request: Any) -> Any:
        if self._streams:
            return self.collate_fn(request)
        if self.batch_sampler is None:
            return self.collate_fn(self.dataset[request])
        if type(self.dataset) is TensorDataset and self.collate_fn is default_collate:
            return list(self.dataset[list(request)])  # one lookup a tensor, not one a sample
        return self.collate_fn([self.dataset[index] for index in request])

    def __iter__(self) -> Iterator[Any]:
        if not self.num_workers:
            # Not `map`, which would take a dataset's stray StopIteration for the end of the epoch.
            return (self._fetch(request) for request in self._requests())
        from zgrad.utils.data.workers import Workers  # slow to import

        workers = Workers(self._fetch, self.num_workers, self.generator or default_generator)
        if self.worker_init_fn is not None:
            workers.initialize(self.worker_init_fn)
        return workers.batches(self._requests())

    def __len__(self) -> int:
        return len(self._requests())


def get_worker_info() -> None:
    """Always None, as in PyTorch's main process, since the workers are threads of this one."""
