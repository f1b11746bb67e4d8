"""The gamma distribution."""

import itertools
from collections.abc import Sequence
from typing import Any

from zgrad.autograd import Function
from zgrad.backends.dtypes import finfo
from zgrad.core.grad_mode import grad_mode
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution, broadcast_all
from zgrad.ops.tensor.random import sampled


class _StandardGamma(Function):
    """A draw moves with its concentration so as to stay at its quantile (Figurnov et al., 2018)."""

    @staticmethod
    def forward(ctx: Any, concentration: Tensor) -> Tensor:
        dtype = concentration.dtype
        draws = sampled(None, lambda rng, x: rng.standard_gamma(x), dtype, given=[concentration])
        draws = draws.clamp(min=finfo(dtype).tiny)
        ctx.save_for_backward(concentration, draws)
        return draws

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        if grad_mode.enabled:
            raise NotImplementedError("rsample: a gamma draw has no second derivative")
        return grad * quantile_slope(*(x.double() for x in ctx.saved_tensors))


def quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    """dx/da at a fixed CDF, which is the density times the sum of x^(n+1) / (a ... (a + n))."""
    is_large = a > 1e4  # where the series is long, and the cube root nearly normal
    root = (x / a).pow(1 / 3)
    slope_if_large = root.square() * (1.5 - root / 2 + 1 / (6 * a))
    a, x = a.masked_fill(is_large, 1), x.masked_fill(is_large, 1)
    term, gap, total = x / a, (a + 1).digamma() - x.log(), 0 * x
    for n in itertools.count(1):
        total = total + term * gap
        if n % 8 == 0 and not (term > 1e-14 * total.abs()).any():
            break
        term, gap = term * x / (a + n), gap + 1 / (a + n)
    return slope_if_large.where(is_large, total)


class Gamma(Distribution):
    """Has a density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.concentration, self.rate = broadcast_all(concentration, rate)
        super().__init__(self.rate.shape, (), validate_args)
        self._require((self.concentration > 0) & (self.rate > 0), "positive parameters")

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        concentration = self.concentration.expand(self._extended_shape(sample_shape))
        draws: Tensor = _StandardGamma.apply(concentration)
        return (draws / self.rate).clamp(min=finfo(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(value >= 0, "values that are not negative")
        a, rate = self.concentration, self.rate
        return a.xlogy(rate) + (a - 1).xlogy(value) - rate * value - a.lgamma()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()
