"""Layers that drop elements, or whole channels, while training."""

from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.module import Module
from zgrad.ops.checks import check_probability


class _Dropout(Module):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace


class Dropout(_Dropout):
    """In training, zeroes elements at random and scales the others by `1 / (1 - p)`.

    It takes a tensor of any shape, and gives one of the same shape. In evaluation mode it changes
    nothing.

    Args:
        p: The probability of zeroing each element.
        inplace: Whether to write the result into the input.

    Example:
        >>> dropout = nn.Dropout(0.5)
        >>> dropout(zgrad.ones(1000)).unique()
        tensor([0., 2.])
        >>> dropout.eval()(zgrad.ones(3))
        tensor([1., 1., 1.])
    """

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """Dropout of whole channels of ([batch,] channels, length)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """Dropout of whole channels of (batch, channels, height, width)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """Dropout of whole channels of ([batch,] channels, depth, height, width)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)


class AlphaDropout(_Dropout):
    """The dropout for `SELU`, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: Tensor) -> Tensor:
        return F.alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of (batch, channels, ...)."""

    def forward(self, input: Tensor) -> Tensor:
        return F.feature_alpha_dropout(input, self.p, self.training, self.inplace)
