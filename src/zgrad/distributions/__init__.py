"""Probability distributions, as in `torch.distributions`."""

from zgrad.distributions.bernoulli import Bernoulli
from zgrad.distributions.categorical import Categorical, OneHotCategorical
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.independent import Independent
from zgrad.distributions.kl import kl_divergence, register_kl
from zgrad.distributions.multivariate_normal import MultivariateNormal
from zgrad.distributions.normal import Normal
from zgrad.distributions.uniform import Uniform

__all__ = [
    "Bernoulli", "Categorical", "Distribution", "Independent", "MultivariateNormal", "Normal",
    "OneHotCategorical", "Uniform", "kl_divergence", "register_kl",
]  # fmt: skip
