"""The distribution of a coin's toss."""

from collections.abc import Sequence
from functools import cached_property

from zgrad.core.tensor import Tensor
from zgrad.distributions.categorical import clamped
from zgrad.distributions.distribution import Distribution, broadcast_all
from zgrad.nn.functional import binary_cross_entropy_with_logits
from zgrad.ops.tensor.random import bernoulli


class Bernoulli(Distribution):
    """One with the probability `probs`, or the sigmoid of `logits`, and otherwise zero."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = logits if probs is None else probs
        if given is None or (probs is not None and logits is not None):
            raise ValueError("Bernoulli: expected either probs or logits")
        (values,) = broadcast_all(given)
        super().__init__(values.shape, (), validate_args)
        if probs is None:
            self.logits = values
            self._require(~values.isnan(), "logits without NaN")
        else:
            self.probs = values
            self._require((values >= 0) & (values <= 1), "probs from 0 to 1")

    @cached_property
    def probs(self) -> Tensor:
        """Of a one."""
        return self.logits.sigmoid()

    @cached_property
    def logits(self) -> Tensor:
        """The logarithms of the odds."""
        probs = clamped(self.probs)
        return probs.log() - (-probs).log1p()

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        self._require((value == 0) | (value == 1), "values of 0 or 1")
        logits, value = broadcast_all(self.logits, value)
        return -binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return binary_cross_entropy_with_logits(self.logits, self.probs, reduction="none")
