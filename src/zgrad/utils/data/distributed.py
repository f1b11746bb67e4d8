"""Sharing a dataset out among ranks."""

import itertools
from collections.abc import Iterable, Iterator, Sized

from zgrad.core.generator import Generator
from zgrad.ops.tensor.random import randperm
from zgrad.utils.data.sampler import Sampler

__all__ = ["DistributedSampler"]


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index of an order that all ranks share, starting at `rank`.

    Each rank gets equally many: the first indices come twice or, with `drop_last`, the last not at
    all. `seed` and the epoch fix the order, so call `set_epoch` before each one.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        from zgrad.distributed import world  # here, to keep it out of `import zgrad`

        self.num_replicas = world.get_world_size() if num_replicas is None else num_replicas
        self.rank = world.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(
                f"DistributedSampler: there is no rank {self.rank} among {self.num_replicas}"
            )
        self.dataset, self.shuffle, self.seed, self.drop_last = dataset, shuffle, seed, drop_last
        self.epoch = 0
        whole, rest = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + bool(rest and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Every rank must give the same number."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order: Iterable[int] = range(len(self.dataset))
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            order = randperm(len(self.dataset), generator=generator).tolist()
        endless = itertools.cycle(order)
        return itertools.islice(endless, self.rank, self.total_size, self.num_replicas)

    def __len__(self) -> int:
        return self.num_samples
