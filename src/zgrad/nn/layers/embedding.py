"""The embedding table."""

from zgrad.backends.dtypes import DType
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn import init
from zgrad.nn.module import Module
from zgrad.nn.parameter import Parameter, blank_parameter
from zgrad.ops.checks import Device
from zgrad.ops.nn.embedding import wrap_padding


class Embedding(Module):
    """Looks indices up in a table: (...) -> (..., embedding_dim).

    The table starts standard normal. Row `padding_idx` starts at zero and is not trained. The
    other options are those of `functional.embedding`.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        if padding_idx is not None:
            padding_idx = wrap_padding("Embedding", padding_idx, num_embeddings)
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.weight = blank_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> "Embedding":
        """A layer over an existing (num_embeddings, embedding_dim) table."""
        if embeddings.ndim != 2:
            raise ValueError(f"from_pretrained: expected a matrix, got {list(embeddings.shape)}")
        layer = cls(
            len(embeddings), 0, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        )
        layer.embedding_dim, layer.weight = embeddings.size(1), Parameter(embeddings, not freeze)
        return layer

    def reset_parameters(self) -> None:
        """Draw the table anew."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        defaults = {
            "padding_idx": None,
            "max_norm": None,
            "norm_type": 2,
            "scale_grad_by_freq": False,
            "sparse": False,
        }
        changed = [self._settings(name) for name, x in defaults.items() if getattr(self, name) != x]
        return ", ".join([f"{self.num_embeddings}, {self.embedding_dim}", *changed])
