"""The decoder of Llama and its kin, with the parameter names of their checkpoints."""

import functools

from zgrad import nn
from zgrad.backends.context import context
from zgrad.backends.dtypes import int8
from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Checkpointable
from zgrad.models.families.causal import CausalBackbone, CausalPass
from zgrad.models.families.decoder_config import DecoderConfig
from zgrad.models.families.layers import ACTIVATIONS, Embedding, Linear, split_heads
from zgrad.nn import functional as F
from zgrad.ops.nn.gated_units import lean_swiglu

Angles = tuple[Tensor, Tensor] | None  # cosines and sines


def _times(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


class Attention(nn.Module):
    def __init__(self, config: DecoderConfig, layer: int) -> None:
        super().__init__()
        self._config, self._layer = config, layer
        width, head = config.hidden_size, config.head_width
        self.q_proj = Linear(width, config.num_attention_heads * head, config.qkv_bias)
        self.k_proj = Linear(width, config.num_key_value_heads * head, config.qkv_bias)
        self.v_proj = Linear(width, config.num_key_value_heads * head, config.qkv_bias)
        self.o_proj = Linear(config.num_attention_heads * head, width, config.output_bias)
        if config.qk_norm:
            self.q_norm = nn.RMSNorm(head, config.rms_norm_eps)
            self.k_norm = nn.RMSNorm(head, config.rms_norm_eps)

    def forward(self, x: Tensor, positions: CausalPass, angles: Angles) -> Tensor:
        config, queries = self._config, functools.partial(positions.queries, self._layer)
        projected = self.q_proj(queries(x)), self.k_proj(x), self.v_proj(x)
        q, k, v = (split_heads(each, config.head_width) for each in projected)
        if config.qk_norm:  # in the order in which the values lie, which spares a copy
            q = self.q_norm(q.transpose(1, 2)).transpose(1, 2)
            k = self.k_norm(k.transpose(1, 2)).transpose(1, 2)
        if angles:
            q, k = F.rope(q, *map(queries, angles)), F.rope(k, *angles)
        heads = positions.attend(
            self._layer,
            (q, k, v),
            config.attention_multiplier,
            config.attention_dropout if self.training else 0.0,
            config.windows[self._layer] if config.windows else None,
        )
        result: Tensor = self.o_proj(heads)
        return result


class FeedForward(nn.Module):
    def __init__(self, config: DecoderConfig) -> None:
        super().__init__()
        self._config = config
        width, inner, bias = config.hidden_size, config.intermediate_size, config.mlp_bias
        if config.joined_mlp:
            self.input_linear = Linear(width, 2 * inner, bias)
            self.output_linear = Linear(inner, width, bias)
        else:
            self.gate_proj = Linear(width, inner, bias)
            self.up_proj = Linear(width, inner, bias)
            self.down_proj = Linear(inner, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        joined, activation = self._config.joined_mlp, self._config.activation
        gate, up = (
            self.input_linear(x).chunk(2, -1) if joined else (self.gate_proj(x), self.up_proj(x))
        )
        down = self.output_linear if joined else self.down_proj
        # Beside a base of codes these two are most of the memory.
        swiglu = lean_swiglu if context.autocast is int8 and down.weight.is_compressed else F.swiglu
        gated = swiglu(gate, up) if activation == "silu" else ACTIVATIONS[activation](gate) * up
        result: Tensor = down(gated)
        return result


class Block(Checkpointable):
    def __init__(self, config: DecoderConfig, layer: int) -> None:
        super().__init__()
        self._gain, self._layer = config.residual_multiplier, layer
        self._mlp_name = "shared_mlp" if config.joined_mlp else "mlp"
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config, layer)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.add_module(self._mlp_name, FeedForward(config))

    def forward(self, x: Tensor, positions: CausalPass, angles: Angles) -> Tensor:
        attended = self.self_attn(self.input_layernorm(x), positions, angles)
        x = positions.queries(self._layer, x) + _times(attended, self._gain)
        mlp = getattr(self, self._mlp_name)
        return x + _times(mlp(self.post_attention_layernorm(x)), self._gain)


class Decoder(CausalBackbone):
    _name, _embedding = "model", "embed_tokens"
    _spare_tensors = r"lm_head\.weight|.*\.rotary_emb\.inv_freq"

    def __init__(self, config: DecoderConfig) -> None:
        super().__init__(config.vocab_size, config.hidden_size, config.context)
        self._config, self._ties_output = config, config.tie_word_embeddings
        self._depth, scaling = config.num_hidden_layers, config.rope_scaling
        # Past its original context, dynamic RoPE turns a token by the length of its own row.
        context = scaling.original_context - 1 if scaling and scaling.kind == "dynamic" else None
        limits = filter(None, [context, *(config.windows or ())])
        self._longest_shared = min(limits, default=config.context)
        self.embed_tokens = Embedding(config.vocab_size, config.hidden_size, config.pad_token_id)
        self.layers = nn.ModuleList(Block(config, i) for i in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def _states(self, input_ids: Tensor, positions: CausalPass) -> Tensor:
        config, angles = self._config, None
        x = _times(self.embed_tokens(input_ids), config.embedding_multiplier)
        if config.rotary:
            rope = config.head_width, config.rope_theta, config.rope_scaling
            angles = positions.angles(rope, x.dtype)
        for layer in self.layers:
            x = layer(x, positions, angles)
        # Scaling the head's input scales the logits, of which there are far more.
        return _times(self.norm(x), 1 / config.logits_scaling)
