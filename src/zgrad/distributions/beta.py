"""The beta distribution."""

from collections.abc import Sequence

from zgrad.core.tensor import Tensor
from zgrad.distributions.dirichlet import Dirichlet
from zgrad.distributions.distribution import Distribution, broadcast_all
from zgrad.ops.tensor.joining import stack


class Beta(Distribution):
    """Has a density in proportion to `x ** (a - 1) * (1 - x) ** (b - 1)`, given `a` and `b`."""

    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        both = broadcast_all(concentration1, concentration0)
        self.concentration1, self.concentration0 = both
        self._dirichlet = Dirichlet(stack(both, -1), False)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)
        self._require(self._dirichlet.concentration > 0, "positive concentrations")

    @property
    def mean(self) -> Tensor:
        return self._dirichlet.mean[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._dirichlet.variance[..., 0]

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((value >= 0) & (value <= 1), "values from 0 to 1")
        return self._dirichlet.log_prob(stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()
