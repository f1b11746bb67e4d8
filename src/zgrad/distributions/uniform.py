"""The uniform distribution."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution, broadcast_all
from zgrad.ops.tensor.random import rand


class Uniform(Distribution):
    """The uniform distribution from `low` up to, but not including, `high`."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = broadcast_all(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._require(self.low < self.high, "low < high")

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        fraction = rand(self._extended_shape(sample_shape), dtype=self.low.dtype)
        return self.low + fraction * (self.high - self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((self.low <= value) & (value <= self.high), "values from low to high")
        inside = (self.low <= value) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample below `value`."""
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)
