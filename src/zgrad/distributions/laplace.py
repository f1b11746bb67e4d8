"""The Laplace distribution."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution, broadcast_all


class Laplace(Distribution):
    """Has a density in proportion to `exp(-|x - loc| / scale)`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require((self.scale > 0) & ~self.loc.isnan(), "a positive scale, and no NaN")

    @property
    def mean(self) -> Tensor:
        return self.loc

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
