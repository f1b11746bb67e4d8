"""The Laplace distribution."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import LocationScale


class Laplace(LocationScale):
    """Has a density in proportion to `exp(-|x - loc| / scale)`."""

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        up, down = self.loc.new_empty((2, *self._extended_shape(sample_shape))).exponential_()
        return self.loc + (up - down) * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()
