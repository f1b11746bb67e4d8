"""The Dirichlet distribution."""

from collections.abc import Sequence

from zgrad.backends.dtypes import finfo
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.gamma import Gamma


class Dirichlet(Distribution):
    """A distribution over rows of probabilities, with a `concentration` of the shape (..., n)."""

    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not concentration.ndim:
            raise ValueError("Dirichlet: expected a concentration of the shape (..., n)")
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)
        self.concentration = concentration
        self._require(concentration > 0, "a positive concentration")

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Gamma(a) is Gamma(a + 1) * uniform ** (1 / a), whose logarithm cannot underflow.
        a, limits = self.concentration.double(), finfo(self.concentration.dtype)
        larger = Gamma(a + 1, 1.0, False).rsample(sample_shape)
        shares = (larger.log() - larger.new_empty(larger.shape).exponential_() / a).softmax(-1)
        return shares.clamp(limits.tiny, 1 - limits.eps / 2).to(self.concentration.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        is_simplex = (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < 1e-6)
        self._require(is_simplex, "rows of probabilities")
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()
