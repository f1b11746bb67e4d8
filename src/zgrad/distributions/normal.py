"""The normal distribution."""

import math
from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import LocationScale
from zgrad.ops.tensor.random import randn

LOG_SQRT_TAU = math.log(math.tau) / 2


class Normal(LocationScale):
    """The normal distribution with the mean `loc` and the standard deviation `scale`.

    Example:
        >>> normal = zgrad.distributions.Normal(zgrad.zeros(3), 2.0)
        >>> normal.rsample((5,)).shape, normal.cdf(zgrad.zeros(3)).tolist()
        (zgrad.Size([5, 3]), [0.5, 0.5, 0.5])
    """

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + noise * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        return ((value - self.loc) / self.scale).square() * -0.5 - self.scale.log() - LOG_SQRT_TAU

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_SQRT_TAU)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a sample below `value`."""
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)
