"""Distributions over a number of classes."""

import math
from collections.abc import Sequence
from functools import cached_property

from zgrad.backends.dtypes import finfo
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution
from zgrad.nn.functional import one_hot
from zgrad.ops.tensor.random import multinomial
from zgrad.ops.tensor.views import broadcast_shapes


def clamped(probs: Tensor) -> Tensor:
    """Kept from 0 and 1, so that their logarithms are finite."""
    eps = finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Categorical(Distribution):
    """A distribution over the indices of the last dimension of either `probs` or `logits`.

    Example:
        >>> policy = zgrad.distributions.Categorical(zgrad.tensor([[0.0, 3.0], [2.0, 0.0]]))
        >>> policy.sample()
        tensor([1, 0])
    """

    _event_dims = 0

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None) or not given.ndim:
            raise ValueError(
                f"{type(self).__name__}: expected either probs or logits, of the shape (..., n)"
            )
        super().__init__(given.shape[:-1], given.shape[-1:] * self._event_dims, validate_args)
        self._classes = given.shape[-1]
        if probs is None:
            self.logits = given.log_softmax(-1)
            self._require(self.logits <= 0, "logits without NaN")
        else:
            self.probs = given / given.sum(-1, keepdim=True)
            self._require(self.probs >= 0, "probs that are not negative, NaN or all zero")

    @cached_property
    def probs(self) -> Tensor:
        """Each row sums to one."""
        return self.logits.softmax(-1)

    @cached_property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return clamped(self.probs).log()

    @property
    def mode(self) -> Tensor:
        """The likeliest class."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        rows = self.probs.detach().reshape(-1, self._classes)
        drawn = multinomial(rows, math.prod(sample_shape), replacement=True)
        return drawn.T.reshape((*sample_shape, *self.batch_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index = value.long()
        self._require(
            (index == value) & (index >= 0) & (index < self._classes),
            f"whole numbers from 0 to {self._classes - 1}",
        )
        logits = self.logits
        if index.shape != self.batch_shape:
            shape = broadcast_shapes(index.shape, self.batch_shape)
            index, logits = index.expand(shape), logits.expand((*shape, self._classes))
        return logits.gather(-1, index.unsqueeze(-1)).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.logits.clamp_min(finfo(self.logits.dtype).min) * self.probs).sum(-1)


class OneHotCategorical(Categorical):
    """As `Categorical`, with samples that are one-hot rows."""

    _event_dims = 1

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    @property
    def mode(self) -> Tensor:
        """The likeliest class, as a row."""
        return one_hot(super().mode, self._classes).to(self.probs.dtype)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return one_hot(super().sample(sample_shape), self._classes).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        self._require(((value == 0) | (value == 1)).all(-1) & (value.sum(-1) == 1), "one-hot rows")
        return super().log_prob(value.argmax(-1))
