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
    """Looks up a trained vector for each index.

    It takes integers of any shape, and gives a tensor of shape (..., embedding_dim). The table is
    `weight`, of shape (num_embeddings, embedding_dim), and starts standard normal.

    Args:
        num_embeddings: The number of rows, such as the size of a vocabulary.
        embedding_dim: The width of each row.
        padding_idx: A row that starts at zero and is not trained, or None.
        max_norm: If given, each row that is looked up is first scaled down to at most this norm, in
            the table itself.
        norm_type: The `p` of the norm that `max_norm` limits.
        scale_grad_by_freq: Whether a row's gradient is divided by the number of its uses.
        sparse: Whether the table's gradient is a sparse tensor of just the rows that were used.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> table = nn.Embedding(10, 3, padding_idx=0)
        >>> vectors = table(zgrad.tensor([[4, 7, 0]]))
        >>> vectors.shape, vectors[0, 2].tolist()
        (zgrad.Size([1, 3, 3]), [0.0, 0.0, 0.0])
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
        options = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        layer = cls(len(embeddings), 0, *options)
        layer.embedding_dim, layer.weight = embeddings.size(1), Parameter(embeddings, not freeze)
        return layer

    def reset_parameters(self) -> None:
        """Draw the table anew."""
        _draw(self.weight, self.padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *options)

    def extra_repr(self) -> str:
        unusual = self._changed(
            padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False
        )
        return ", ".join(
            [f"{self.num_embeddings}, {self.embedding_dim}", *map(self._settings, unusual)]
        )


class EmbeddingBag(Module):
    """The "sum", "mean" or "max" of each bag of rows of a table, as in `embedding_bag`."""

    _shown = ("num_embeddings", "embedding_dim", "mode")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        *,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if padding_idx is not None:
            padding_idx = wrap_padding("EmbeddingBag", padding_idx, num_embeddings)
        self.num_embeddings, self.embedding_dim, self.mode = num_embeddings, embedding_dim, mode
        self.max_norm, self.norm_type, self.padding_idx = max_norm, norm_type, padding_idx
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.include_last_offset = include_last_offset
        self.weight = blank_parameter((num_embeddings, embedding_dim), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the table anew."""
        _draw(self.weight, self.padding_idx)

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        lookup = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = per_sample_weights, self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *lookup, *bags)


def _draw(table: Tensor, padding_idx: int | None) -> None:
    init.normal_(table)
    if padding_idx is not None:
        init.zeros_(table.detach()[padding_idx])
