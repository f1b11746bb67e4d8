"""The distribution of a function of a random value."""

from collections.abc import Sequence

from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import Distribution
from zgrad.distributions.transforms import Transform


class TransformedDistribution(Distribution):
    """Draws from `base_distribution`, and applies the `transforms` in order."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        base = self.base_dist = base_distribution
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        super().__init__(base.batch_shape, base.event_shape, validate_args)
        self.has_rsample = base.has_rsample

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._transformed(self.base_dist.rsample(sample_shape))

    def _transformed(self, draws: Tensor) -> Tensor:
        shape = draws.shape
        for transform in self.transforms:
            draws = transform(draws)
        if draws.shape != shape:  # or else the new elements would not be independent
            raise ValueError(f"{type(self).__name__}: transforms must keep the shape {list(shape)}")
        return draws

    def log_prob(self, value: Tensor) -> Tensor:
        stretch = value.new_zeros(())
        for transform in reversed(self.transforms):
            value, after = transform.inv(value), value
            stretch = stretch + transform.log_abs_det_jacobian(value, after)
        self._require(~value.isnan(), "values that the transforms can give")
        events = len(self.event_shape)
        stretch = stretch.expand(value.shape).flatten(-events).sum(-1) if events else stretch
        return self.base_dist.log_prob(value) - stretch
