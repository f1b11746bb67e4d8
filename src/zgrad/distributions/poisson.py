"""The Poisson distribution."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution, broadcast_all
from zgrad.ops.tensor.random import poisson


class Poisson(Distribution):
    """The count of independent events, of which `rate` are expected."""

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        (self.rate,) = broadcast_all(rate)
        super().__init__(self.rate.shape, (), validate_args)
        self._require(self.rate >= 0, "a rate that is not negative")

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((value >= 0) & (value % 1 == 0), "counts")
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()
