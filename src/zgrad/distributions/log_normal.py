"""The log-normal distribution."""

from zgrad.core.tensor import Tensor
from zgrad.distributions.normal import Normal
from zgrad.distributions.transformed_distribution import TransformedDistribution
from zgrad.distributions.transforms import ExpTransform


class LogNormal(TransformedDistribution):
    """The distribution of a number whose logarithm is `Normal(loc, scale)`."""

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(normal, ExpTransform(), validate_args)
        self.loc, self.scale = normal.loc, normal.scale

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc
