"""The exponential distribution."""

from zgrad.core.tensor import Tensor
from zgrad.distributions.gamma import Gamma


class Exponential(Gamma):
    """The time until an event that happens at a steady `rate`."""

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(1.0, rate, validate_args)
