"""Several independent values as one event."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution


class Independent(Distribution):
    """Counts the last `reinterpreted_batch_ndims` dimensions of a batch as part of the event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(
                f"Independent: cannot take {count} dimensions of the batch {list(base.batch_shape)}"
            )
        kept = len(base.batch_shape) - count
        event_shape = (*base.batch_shape[kept:], *base.event_shape)
        super().__init__(base.batch_shape[:kept], event_shape, validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        self.has_rsample = base.has_rsample

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def _summed(self, terms: Tensor) -> Tensor:
        count = self.reinterpreted_batch_ndims
        return terms.flatten(-count).sum(-1) if count else terms
