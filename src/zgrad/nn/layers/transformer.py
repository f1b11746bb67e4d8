"""PyTorch's transformer and its layers. Shapes and masks are those of `MultiheadAttention`."""

import copy
import math
from collections.abc import Callable
from typing import Any

from zgrad.backends.dtypes import DType
from zgrad.core.arguments import arguments_in
from zgrad.core.tensor import Tensor
from zgrad.nn import functional as F
from zgrad.nn import init
from zgrad.nn.containers import ModuleList
from zgrad.nn.layers.attention import MultiheadAttention
from zgrad.nn.layers.dropout import Dropout
from zgrad.nn.layers.linear import Linear
from zgrad.nn.layers.normalization import LayerNorm
from zgrad.nn.module import Module
from zgrad.ops.checks import Device, check_choice
from zgrad.ops.tensor.creation import full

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
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            self.add_module(f"norm{n}", norm)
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
    """Applies self-attention and then a feed-forward network, each with a residual and a norm.

    It takes a tensor of shape (length, batch, d_model), and gives one of the same shape. Its
    `src_mask`, of shape (length, length), and its `src_key_padding_mask`, of shape (batch, length),
    are true where attending is forbidden, or else are added to the scores. `is_causal=True` applies
    a causal mask by itself.

    Args:
        d_model: The width of the input and of the result.
        nhead: The number of heads, which must divide `d_model`.
        dim_feedforward: The width inside the feed-forward network.
        dropout: The probability of each dropout, in training.
        activation: The feed-forward network's activation, as "relu", "gelu" or a function.
        layer_norm_eps: A small number that the norms add to the variance.
        batch_first: Whether the input and the result have the batch before the length.
        norm_first: Whether each norm comes before its block, and not after the residual sum.
        bias: Whether the linear layers and the norms have biases.
        device: Only "cpu" or None is accepted.
        dtype: The dtype of the parameters, or None for the default dtype.

    Example:
        >>> layer = nn.TransformerEncoderLayer(16, nhead=4, dim_feedforward=32, batch_first=True)
        >>> layer(zgrad.ones(2, 5, 16), is_causal=True).shape
        zgrad.Size([2, 5, 16])
    """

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


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of a layer, which all start alike, and then `norm`."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = False,
    ) -> None:
        if enable_nested_tensor:
            raise NotImplementedError("TransformerEncoder: zgrad has no nested tensors")
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """`num_layers` copies of a layer, which all start alike, and then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        tgt_is_causal = bool(tgt_is_causal)
        return self._through(tgt, memory, **arguments_in(locals(), but="tgt memory"))


class Transformer(Module):
    """An encoder and a decoder, each ending in a norm. Every matrix starts Xavier-uniform."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Transform = F.relu,
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        options: tuple[Any, ...] = d_model, nhead, dim_feedforward, dropout, activation
        options += layer_norm_eps, batch_first, norm_first, bias, device, dtype

        def norm() -> LayerNorm:
            return LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)

        encoder, decoder = custom_encoder, custom_decoder
        if encoder is None:
            layer: Module = TransformerEncoderLayer(*options)
            encoder = TransformerEncoder(layer, num_encoder_layers, norm())
        if decoder is None:
            layer = TransformerDecoderLayer(*options)
            decoder = TransformerDecoder(layer, num_decoder_layers, norm())
        self.encoder, self.decoder = encoder, decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        masks = arguments_in(locals(), but="src tgt src_mask src_key_padding_mask src_is_causal")
        batch_dim = 0 if self.batch_first else 1
        if {src.shape[-1:], tgt.shape[-1:]} != {(self.d_model,)} or (
            src.ndim == tgt.ndim == 3 and src.size(batch_dim) != tgt.size(batch_dim)
        ):
            raise RuntimeError(
                f"Transformer: src and tgt must have one batch size and a width of {self.d_model},"
                f" got shapes {list(src.shape)} and {list(tgt.shape)}"
            )
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        result: Tensor = self.decoder(tgt, memory, **masks)
        return result

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: Device = None, dtype: DType | None = None
    ) -> Tensor:
        """The (sz, sz) addend that hides later positions."""
        return full((sz, sz), -math.inf, dtype=dtype, device=device).triu(1)
