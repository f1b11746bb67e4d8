"""Layers that compare pairs of vectors."""

from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn.layers.stateless import Stateless
from zgrad.nn.module import Module


class CosineSimilarity(Stateless):
    """The cosine of the angle between vectors along `dim`."""

    _function = staticmethod(F.cosine_similarity)

    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__(**arguments_in(locals()))


class PairwiseDistance(Module):
    """The p-norm of `x1 - x2 + eps`, along the last dimension."""

    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.norm, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
