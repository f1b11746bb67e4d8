"""Distributions and the gradient scaler, against PyTorch's."""

import numpy as np
import pytest
import torch

import zgrad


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
}
VALUES = np.random.default_rng(0).normal(size=(2, 3))


@pytest.mark.parametrize("name", MAKERS)
def test_values_and_gradients(name):
    sample = MAKERS[name](zgrad.distributions, zgrad.tensor(VALUES)).sample((4,)).numpy()

    def results(library):
        x, d = library.tensor(VALUES, requires_grad=True), library.distributions
        p, q = MAKERS[name](d, x), MAKERS[name](d, x + x.square())
        for y in (p.log_prob(library.tensor(sample)), p.entropy(), d.kl_divergence(p, q)):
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
