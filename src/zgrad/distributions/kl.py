"""The Kullback-Leibler divergence between two distributions."""

import math
from collections.abc import Callable
from typing import Any

from zgrad.core.tensor import Tensor
from zgrad.distributions.bernoulli import Bernoulli
from zgrad.distributions.beta import Beta
from zgrad.distributions.categorical import Categorical
from zgrad.distributions.dirichlet import Dirichlet
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.gamma import Gamma
from zgrad.distributions.independent import Independent
from zgrad.distributions.laplace import Laplace
from zgrad.distributions.log_normal import LogNormal
from zgrad.distributions.multivariate_normal import MultivariateNormal
from zgrad.distributions.normal import Normal
from zgrad.distributions.poisson import Poisson
from zgrad.distributions.uniform import Uniform
from zgrad.nn.functional import logsigmoid

Formula = Callable[[Any, Any], Tensor]

_FORMULAS: dict[tuple[type, type], Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Formula], Formula]:
    """A decorator that gives `kl_divergence` its formula for two kinds of distribution."""

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) in nats, in the shape that their batches broadcast to."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if formula := _FORMULAS.get((first, second)):
                return formula(p, q)
    raise NotImplementedError(
        f"kl_divergence: zgrad lacks a formula for {type(p).__name__} and {type(q).__name__}"
    )


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """p * log(p / q), which is zero wherever p is."""
    terms = p * log_ratio.masked_fill((p == 0) | (q == 0), 0)
    return terms.masked_fill((q == 0) & (p != 0), math.inf)


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio.square() + ((p.loc - q.loc) / q.scale).square() - 1) / 2 - ratio.log()


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    return q._whitened_square(p._factor) / 2 - q.log_prob(p.loc) - p.entropy()


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Bernoulli, Bernoulli)
def _bernoulli(p: Bernoulli, q: Bernoulli) -> Tensor:
    ones = _terms(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return ones + _terms(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return (q.entropy() - p.entropy()).masked_fill((q.low > p.low) | (q.high < p.high), math.inf)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: the events have different numbers of dimensions")
    return p._summed(kl_divergence(p.base_dist, q.base_dist))


@register_kl(Gamma, Gamma)
def _gamma(p: Gamma, q: Gamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() - a.lgamma() + b.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    gap = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return gap - p._log_normalizer() + q._log_normalizer()


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    ratio, distance = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-distance / p.scale).exp() + distance / q.scale - ratio.log() - 1


@register_kl(LogNormal, LogNormal)
def _log_normal(p: LogNormal, q: LogNormal) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return _terms(p.rate, q.rate, p.rate.log() - q.rate.log()) - p.rate + q.rate
