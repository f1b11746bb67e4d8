"""What all distributions share."""

from collections.abc import Sequence

from zgrad.backends.dtypes import get_default_dtype
from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Size, Tensor
from zgrad.ops.tensor.creation import tensor
from zgrad.ops.tensor.views import broadcast_tensors


class Distribution:
    """A batch of distributions. A sample has the shape (*sample_shape, *batch_shape, *event_shape).

    Unless `validate_args` is false, a parameter or a value outside its range raises `ValueError`.
    """

    has_rsample = False
    _validate_args = True

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether the distributions that are not told otherwise check their arguments."""
        Distribution._validate_args = value

    @property
    def mean(self) -> Tensor:
        """Of the shape (*batch_shape, *event_shape)."""
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        """Of the shape (*batch_shape, *event_shape)."""
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values that have no gradient."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw values that are differentiable with respect to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or mass: (..., *event_shape) -> (...)."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """In nats, of the shape `batch_shape`."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _require(self, holds: Tensor, expectation: str) -> None:
        if self._validate_args and not holds.all():
            raise ValueError(f"{type(self).__name__}: expected {expectation}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={list(self.batch_shape)})"


def broadcast_all(*values: Tensor | float) -> Sequence[Tensor]:
    """Numbers take the dtype of the first tensor."""
    dtype = next((x.dtype for x in values if isinstance(x, Tensor)), get_default_dtype())
    tensors = [x if isinstance(x, Tensor) else tensor(x, dtype=dtype) for x in values]
    return tensors if len({x.shape for x in tensors}) == 1 else broadcast_tensors(*tensors)


class LocationScale(Distribution):
    """Symmetric about `loc`, and stretched by `scale`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._require((self.scale > 0) & ~self.loc.isnan(), "a positive scale, and no NaN")

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean
