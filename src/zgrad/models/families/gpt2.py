"""GPT-2, with the parameter names of its checkpoints."""

from zgrad import nn
from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, Fields, check_size
from zgrad.models.families.backbone import Checkpointable
from zgrad.models.families.causal import CausalBackbone, CausalPass
from zgrad.models.families.layers import (
    ACTIVATIONS,
    Embedding,
    TransposedLinear,
    read_activation,
    read_widths,
    split_heads,
)


class Gpt2Config:
    def __init__(self, fields: Fields) -> None:
        # Upcasting concerns half precision, and the summary is another head's.
        fields.skip("n_ctx n_special predict_special_tokens reorder_and_upcast_attn summary_*")
        fields.absent_or("is_causal", True)
        fields.aliases(hidden_size="n_embd", max_position_embeddings="n_positions")
        fields.aliases(num_attention_heads="n_head", num_hidden_layers="n_layer")
        self.vocabulary = fields.count("vocab_size", 50257, MOST_ROWS)
        self.positions = fields.count("n_positions", 1024, MOST_ROWS)
        self.layers = fields.count("n_layer", 12, MOST_LAYERS)
        self.width, self.head_width = read_widths(fields, "n_embd", "n_head")
        self.inner_width = fields.count("n_inner", 4 * self.width)
        self.scale = self.head_width**-0.5 if fields.flag("scale_attn_weights", True) else 1.0
        self.scales_by_depth = fields.flag("scale_attn_by_inverse_layer_idx", False)
        self.activation = read_activation(fields, "activation_function", "gelu_new")
        self.eps = fields.number("layer_norm_epsilon", 1e-5)
        self.embedding_dropout = fields.probability("embd_pdrop", 0.1)
        self.attention_dropout = fields.probability("attn_pdrop", 0.1)
        self.residual_dropout = fields.probability("resid_pdrop", 0.1)
        self.tied = fields.flag("tie_word_embeddings", True)
        rows = self.vocabulary * (1 if self.tied else 2) + self.positions
        check_size(self.layers, self.width, 4 * self.width + 2 * self.inner_width, rows)


class Block(Checkpointable):
    def __init__(self, config: Gpt2Config, layer: int) -> None:
        super().__init__()
        self._config, self._layer = config, layer
        self._scale = config.scale / (layer + 1) if config.scales_by_depth else config.scale
        width, inner = config.width, config.inner_width
        self.ln_1 = nn.LayerNorm(width, config.eps)
        self.attn = nn.ModuleDict(
            {"c_attn": TransposedLinear(width, 3 * width), "c_proj": TransposedLinear(width, width)}
        )
        self.ln_2 = nn.LayerNorm(width, config.eps)
        self.mlp = nn.ModuleDict(
            {"c_fc": TransposedLinear(width, inner), "c_proj": TransposedLinear(inner, width)}
        )
        self.dropout = nn.Dropout(config.residual_dropout)

    def forward(self, x: Tensor, positions: CausalPass) -> Tensor:
        config = self._config
        joined = self.attn["c_attn"](self.ln_1(x))
        q, k, v = (split_heads(part, config.head_width) for part in joined.chunk(3, -1))
        x, q = positions.queries(self._layer, x), positions.queries(self._layer, q)
        dropout = config.attention_dropout if self.training else 0.0
        heads = positions.attend(self._layer, (q, k, v), self._scale, dropout)
        x = x.add(self.dropout(self.attn["c_proj"](heads)))
        inner = ACTIVATIONS[config.activation](self.mlp["c_fc"](self.ln_2(x)))
        return x.add(self.dropout(self.mlp["c_proj"](inner)))


class Gpt2(CausalBackbone):
    _name, _embedding = "transformer", "wte"
    _spare_tensors = r"lm_head\.weight|.*\.attn\.(masked_)?bias"  # old ones store the causal mask

    def __init__(self, config: Gpt2Config) -> None:
        super().__init__(config.vocabulary, config.width, config.positions)
        self._config, self._ties_output, self._depth = config, config.tied, config.layers
        self._longest_shared = config.positions
        self.wte = Embedding(config.vocabulary, config.width)
        self.wpe = Embedding(config.positions, config.width)
        self.drop = nn.Dropout(config.embedding_dropout)
        self.h = nn.ModuleList(Block(config, layer) for layer in range(config.layers))
        self.ln_f = nn.LayerNorm(config.width, config.eps)

    def _states(self, input_ids: Tensor, positions: CausalPass) -> Tensor:
        self._check_length(positions.end)
        x = self.drop(self.wte(input_ids) + self.wpe(positions.places()))
        for block in self.h:
            x = block(x, positions)
        hidden: Tensor = self.ln_f(x)
        return hidden
