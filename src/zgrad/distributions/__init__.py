"""Probability distributions, as in `torch.distributions`."""

from zgrad.distributions.bernoulli import Bernoulli
from zgrad.distributions.beta import Beta
from zgrad.distributions.categorical import Categorical, OneHotCategorical
from zgrad.distributions.dirichlet import Dirichlet
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.exponential import Exponential
from zgrad.distributions.gamma import Gamma
from zgrad.distributions.independent import Independent
from zgrad.distributions.kl import kl_divergence, register_kl
from zgrad.distributions.laplace import Laplace
from zgrad.distributions.log_normal import LogNormal
from zgrad.distributions.multivariate_normal import MultivariateNormal
from zgrad.distributions.normal import Normal
from zgrad.distributions.poisson import Poisson
from zgrad.distributions.transformed_distribution import TransformedDistribution
from zgrad.distributions.transforms import (
    AffineTransform,
    ExpTransform,
    SigmoidTransform,
    TanhTransform,
    Transform,
)
from zgrad.distributions.uniform import Uniform

__all__ = [
    "AffineTransform", "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution",
    "ExpTransform", "Exponential", "Gamma", "Independent", "Laplace", "LogNormal",
    "MultivariateNormal", "Normal", "OneHotCategorical", "Poisson", "SigmoidTransform",
    "TanhTransform", "Transform", "TransformedDistribution", "Uniform", "kl_divergence",
    "register_kl",
]  # fmt: skip
