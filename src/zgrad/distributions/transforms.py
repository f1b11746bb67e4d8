"""Invertible functions of each element, which make one distribution of another."""

import math
from collections.abc import Callable

from zgrad.backends.dtypes import finfo
from zgrad.core.tensor import Tensor
from zgrad.distributions.distribution import broadcast_all
from zgrad.nn.functional import logsigmoid

__all__ = ["AffineTransform", "ExpTransform", "SigmoidTransform", "TanhTransform", "Transform"]


class Transform:
    """A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, each by element.

    With `cache_size=1`, the inverse of the latest result is the very tensor that it came from.
    """

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size
        self._latest: tuple[Tensor, Tensor] | None = None

    _call: Callable[[Tensor], Tensor]
    _inverse: Callable[[Tensor], Tensor]

    def __call__(self, x: Tensor) -> Tensor:
        y = self._call(x)
        self._latest = (x, y) if self._cache_size else None
        return y

    def inv(self, y: Tensor) -> Tensor:
        """The input that gives `y`."""
        return self._latest[0] if self._latest and self._latest[1] is y else self._inverse(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |dy/dx|`"""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")


class AffineTransform(Transform):
    """`loc + scale * x`"""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, *, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return broadcast_all(y, self.scale)[1].abs().log()


class ExpTransform(Transform):
    """`exp(x)`"""

    _call, _inverse = staticmethod(Tensor.exp), staticmethod(Tensor.log)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(Transform):
    """`sigmoid(x)`, kept from reaching 0 and 1."""

    def _call(self, x: Tensor) -> Tensor:
        return _inside(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


def _inside(probs: Tensor) -> Tensor:
    return probs.clamp(finfo(probs.dtype).tiny, 1 - finfo(probs.dtype).eps)


class TanhTransform(Transform):
    """`tanh(x)`. Results round to 1 and then have no inverse, so pass `cache_size=1`."""

    _call, _inverse = staticmethod(Tensor.tanh), staticmethod(Tensor.atanh)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(2 * x) + logsigmoid(-2 * x) + math.log(4)
