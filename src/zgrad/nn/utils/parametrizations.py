"""Weight and spectral normalization, as parametrizations."""

from typing import TypeVar

from zgrad.core.tensor import Tensor
from zgrad.nn.module import Module
from zgrad.nn.utils.parametrize import register_parametrization
from zgrad.nn.utils.weight_norms import Lengths, PowerIteration

__all__ = ["spectral_norm", "weight_norm"]

M = TypeVar("M", bound=Module)
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    def __init__(self, lengths: Lengths) -> None:
        super().__init__()
        self.lengths = lengths

    def forward(self, g: Tensor, v: Tensor) -> Tensor:
        return v * (g / self.lengths(v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self.lengths(weight), weight


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """As `nn.utils.weight_norm`, with the length in `original0`, and then the direction."""
    return register_parametrization(module, name, _WeightNorm(Lengths(getattr(module, name), dim)))


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, method: PowerIteration) -> None:
        super().__init__()
        self.method = method
        for name, vector in zip(("_u", "_v"), method.start(weight), strict=True):
            self.register_buffer(name, vector)
        method.iterate(method.matrix(weight).T, self._v, self._u, _FIRST_ITERATIONS)

    def forward(self, weight: Tensor) -> Tensor:
        matrix = self.method.matrix(weight).T  # since here PyTorch updates `u` first
        return weight / self.method.norm(matrix, self._v, self._u, self.training)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """As `nn.utils.spectral_norm`, but the estimate moves on whenever training reads the weight."""
    weight = getattr(module, name)
    method = PowerIteration(module, weight, n_power_iterations, eps, dim)
    return register_parametrization(module, name, _SpectralNorm(weight, method))
