"""The layers of PyTorch's transformer. Shapes and masks are those of `MultiheadAttention`."""

from collections.abc import Callable

from zgrad.autograd.ops.checks import check_choice
from zgrad.autograd.ops.creation import Device
from zgrad.autograd.tensor import Tensor
from zgrad.backends.dtypes import DType
from zgrad.nn import functional as F
from zgrad.nn.attention import MultiheadAttention
from zgrad.nn.dropout import Dropout
from zgrad.nn.layers import Linear
from zgrad.nn.module import Module
from zgrad.nn.normalization import LayerNorm

Transform = Callable[[Tensor], Tensor]

_ACTIVATIONS: dict[str, Transform] = {"relu": F.relu, "gelu": F.gelu}


class _Layer(Module):
    """Attention sublayers and then a feed-forward one, each with a norm and a residual."""

    _attentions: tuple[str, ...]
    self_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Transform = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str):
            check_choice(type(self).__name__, "activation", activation, list(_ACTIVATIONS))
            activation = _ACTIVATIONS[activation]
        for name in self._attentions:
            attention = MultiheadAttention(
                d_model, nhead, dropout, bias, batch_first=batch_first, device=device, dtype=dtype
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, bias, device, dtype)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, bias, device, dtype)
        sublayers = range(1, len(self._attentions) + 2)
        for n in sublayers:
            self.add_module(
                f"norm{n}", LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            )
        for n in sublayers:
            self.add_module(f"dropout{n}", Dropout(dropout))
        self.norm_first, self.activation = norm_first, activation

    def _residual(self, number: int, sublayer: Transform, x: Tensor) -> Tensor:
        norm: Transform = getattr(self, f"norm{number}")
        dropout: Transform = getattr(self, f"dropout{number}")
        if self.norm_first:
            return x + dropout(sublayer(norm(x)))
        return norm(x + dropout(sublayer(x)))

    def _feed_forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.linear2(self.dropout(self.activation(self.linear1(x))))
        return result


def _attending(
    attention: MultiheadAttention,
    memory: Tensor | None,
    mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
) -> Transform:
    """Attention to `memory` or, without that, to the input itself."""

    def sublayer(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
        result: Tensor = attention(x, source, source, need_weights=False, **masks)[0]
        return result

    return sublayer


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network. Norms come after each, unless `norm_first`."""

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        return self._residual(2, self._feed_forward, self._residual(1, attend, src))


class TransformerDecoderLayer(_Layer):
    """Self-attention, then attention to an encoder's `memory`, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")
    multihead_attn: MultiheadAttention

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        attend = _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        recall = _attending(
            self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal
        )
        x = self._residual(2, recall, self._residual(1, attend, tgt))
        return self._residual(3, self._feed_forward, x)
