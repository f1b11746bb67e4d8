"""Distributions and the gradient scaler, against PyTorch's."""

import numpy as np
import pytest
import scipy.special
import torch

import zgrad
from zgrad.distributions.gamma import quantile_slope


def factor(x):
    return x[:, :, None] * x[:, None, :] + x.exp().diag_embed()


MAKERS = {
    "normal": lambda d, x: d.Normal(x, x[0].exp()),
    "uniform": lambda d, x: d.Uniform(-x.exp(), x.exp()),
    "probs": lambda d, x: d.Categorical(x.exp()),
    "logits": lambda d, x: d.Categorical(logits=x),
    "one hot": lambda d, x: d.OneHotCategorical(logits=x),
    "coin": lambda d, x: d.Bernoulli(x.sigmoid()),
    "odds": lambda d, x: d.Bernoulli(logits=x),
    "independent": lambda d, x: d.Independent(d.Normal(x, 2.0), 1),
    "covariance": lambda d, x: d.MultivariateNormal(x, factor(x)),
    "precision": lambda d, x: d.MultivariateNormal(x, precision_matrix=factor(x)[0]),
    "triangle": lambda d, x: d.MultivariateNormal(x[0], scale_tril=factor(x).tril()),
    "gamma": lambda d, x: d.Gamma(x.exp() + 1, x[0].exp() + 1),
    "exponential": lambda d, x: d.Exponential(x.exp() + 1),
    "beta": lambda d, x: d.Beta(x.exp(), x[0].exp()),
    "dirichlet": lambda d, x: d.Dirichlet(x.exp()),
    "laplace": lambda d, x: d.Laplace(x, x[0].sigmoid()),
    "log normal": lambda d, x: d.LogNormal(x, x[0].sigmoid() / 2),
    "poisson": lambda d, x: d.Poisson(x.exp()),
}
VALUES = np.random.default_rng(0).normal(size=(2, 3))


@pytest.mark.parametrize("name", MAKERS)
def test_values_and_gradients(name):
    sample = MAKERS[name](zgrad.distributions, zgrad.tensor(VALUES)).sample((4,)).numpy()

    def results(library):
        x, d = library.tensor(VALUES, requires_grad=True), library.distributions
        p, q = MAKERS[name](d, x), MAKERS[name](d, x + x.square())
        entropy = p.mean if name == "poisson" else p.entropy()  # which has no closed form
        for y in (p.log_prob(library.tensor(sample)), entropy, d.kl_divergence(p, q)):
            yield y.detach().numpy()
            if y.requires_grad:
                yield library.autograd.grad(y.square().sum(), x, retain_graph=True)[0].numpy()
        yield np.array([*p.sample((4,)).shape, *p.batch_shape, -1, *p.event_shape])

    for ours, theirs in zip(results(zgrad), results(torch), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", sorted(MAKERS.keys() - {"probs", "logits"}))
def test_samples_have_the_right_moments(name):
    zgrad.manual_seed(0)
    ours, theirs = (MAKERS[name](x.distributions, x.tensor(VALUES)) for x in (zgrad, torch))
    samples = ours.sample((20_000,))
    for moment, found in (("mean", samples.mean(0)), ("variance", samples.var(0))):
        expected = getattr(theirs, moment).numpy()
        np.testing.assert_allclose(getattr(ours, moment).numpy(), expected)
        np.testing.assert_allclose(found.numpy(), expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize("name", ["gamma", "exponential", "beta", "dirichlet", "laplace"])
def test_draws_give_the_gradient_of_their_mean(name):
    zgrad.manual_seed(0)
    x = zgrad.tensor(VALUES, requires_grad=True)
    p = MAKERS[name](zgrad.distributions, x)
    found, expected = (
        zgrad.autograd.grad(y.square().sum(), x, retain_graph=True)[0].numpy()
        for y in (p.rsample((20_000,)).mean(0), p.mean)
    )
    np.testing.assert_allclose(found, expected, rtol=0.05, atol=0.02)


def test_a_gamma_draw_stays_at_its_quantile():
    a, p = np.meshgrid([0.05, 0.5, 3, 80, 9e3, 1.1e4, 1e6], [1e-4, 0.1, 0.5, 0.9, 1 - 1e-6])
    below, x, above = (scipy.special.gammaincinv(a * scale, p) for scale in (1 - 1e-6, 1, 1 + 1e-6))
    found = quantile_slope(zgrad.tensor(a), zgrad.tensor(x)).numpy()
    np.testing.assert_allclose(found, (above - below) / (2e-6 * a), rtol=1e-4)


@pytest.mark.parametrize("name", ["Tanh", "Sigmoid", "Exp"])
@pytest.mark.parametrize("events", [0, 1])
def test_a_transformed_density(name, events):
    def log_prob(library):
        x, d = library.tensor(VALUES, requires_grad=True), library.distributions
        transforms = [getattr(d, f"{name}Transform")(), d.AffineTransform(0.1, -x[0].exp())]
        p = d.TransformedDistribution(d.Independent(d.Normal(x, 2.0), events), transforms)
        y = p.log_prob(transforms[1](transforms[0](x.detach() / 2)))
        return y.detach().numpy(), library.autograd.grad(y.sum(), x)[0].numpy()

    for ours, theirs in zip(log_prob(zgrad), log_prob(torch), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10)


def test_a_cached_draw_has_a_density_where_tanh_rounds_to_one():
    d = zgrad.distributions
    p = d.TransformedDistribution(d.Normal(20.0, 1.0), d.TanhTransform(cache_size=1))
    draw = p.rsample()
    assert (draw.item(), p.log_prob(draw).isfinite().item()) == (1, True)


def test_arguments_are_checked():
    with pytest.raises(ValueError, match="positive scale"):
        zgrad.distributions.Normal(0.0, -1.0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        zgrad.distributions.Categorical(zgrad.ones(2)).log_prob(zgrad.tensor(2))


def test_the_scaler_grows_and_skips_as_pytorchs_does():
    def history(library):
        weight = library.nn.Parameter(library.tensor([3.0]))
        optimizer = library.optim.SGD([weight], lr=0.125)
        scaler = library.amp.GradScaler("cpu", growth_interval=2)
        for size in (1, 1, 1, 1e38, 1, 1):
            optimizer.zero_grad()
            scaler.scale(weight.square().sum() * size).backward()
            scaler.step(optimizer)
            scaler.update()
            yield weight.item(), scaler.state_dict()

    assert list(history(zgrad)) == list(history(torch))
