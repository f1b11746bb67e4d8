"""GPT-2, with the parameter names of its checkpoints."""

from dataclasses import dataclass

from zgrad import nn
from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, Fields, check_size
from zgrad.models.families.backbone import Checkpointable
from zgrad.models.families.causal import CausalBackbone, CausalPass
from zgrad.models.families.layers import (
    ACTIVATIONS,
    Embedding,
    TransposedLinear,
    head_width,
    read_activation,
    split_heads,
)
from zgrad.ops.tensor.sequences import arange


@dataclass(frozen=True)
class Gpt2Config:
    vocabulary: int
    positions: int
    width: int
    inner_width: int
    head_width: int
    scales: tuple[float, ...]  # of each layer's attention scores
    activation: str
    eps: float
    embedding_dropout: float
    attention_dropout: float
    residual_dropout: float
    tied: bool

    def __post_init__(self) -> None:
        rows = self.vocabulary * (1 if self.tied else 2) + self.positions
        check_size(len(self.scales), self.width, 4 * self.width + 2 * self.inner_width, rows)


def read_gpt2(fields: Fields) -> Gpt2Config:
    # Upcasting concerns half precision, and the summary is another head's.
    fields.skip("n_ctx n_special predict_special_tokens reorder_and_upcast_attn summary_*")
    fields.absent_or("is_causal", True)
    fields.aliases(
        hidden_size="n_embd",
        max_position_embeddings="n_positions",
        num_attention_heads="n_head",
        num_hidden_layers="n_layer",
    )
    width, head = fields.count("n_embd", 768), head_width(fields, "n_embd", "n_head")
    scale = head**-0.5 if fields.flag("scale_attn_weights", True) else 1.0
    by_depth = fields.flag("scale_attn_by_inverse_layer_idx", False)
    depths = range(1, fields.count("n_layer", 12, MOST_LAYERS) + 1)
    return Gpt2Config(
        vocabulary=fields.count("vocab_size", 50257, MOST_ROWS),
        positions=fields.count("n_positions", 1024, MOST_ROWS),
        width=width,
        inner_width=fields.count("n_inner", 4 * width),
        head_width=head,
        scales=tuple(scale / depth if by_depth else scale for depth in depths),
        activation=read_activation(fields, "activation_function", "gelu_new"),
        eps=fields.number("layer_norm_epsilon", 1e-5),
        embedding_dropout=fields.probability("embd_pdrop", 0.1),
        attention_dropout=fields.probability("attn_pdrop", 0.1),
        residual_dropout=fields.probability("resid_pdrop", 0.1),
        tied=fields.flag("tie_word_embeddings", True),
    )


class Block(Checkpointable):
    def __init__(self, config: Gpt2Config, layer: int) -> None:
        super().__init__()
        self._config, self._layer = config, layer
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
        dropout = config.attention_dropout if self.training else 0.0
        heads = positions.attend(self._layer, (q, k, v), config.scales[self._layer], dropout)
        x = x.add(self.dropout(self.attn["c_proj"](heads)))
        inner = ACTIVATIONS[config.activation](self.mlp["c_fc"](self.ln_2(x)))
        return x.add(self.dropout(self.mlp["c_proj"](inner)))


class Gpt2(CausalBackbone):
    _name, _embedding = "transformer", "wte"
    _spare_tensors = r"lm_head\.weight|.*\.attn\.(masked_)?bias"  # old ones store the causal mask

    def __init__(self, config: Gpt2Config) -> None:
        super().__init__(config.vocabulary, config.width, config.positions)
        self._ties_output = config.tied
        self.wte = Embedding(config.vocabulary, config.width)
        self.wpe = Embedding(config.positions, config.width)
        self.drop = nn.Dropout(config.embedding_dropout)
        self.h = nn.ModuleList(Block(config, layer) for layer in range(len(config.scales)))
        self.ln_f = nn.LayerNorm(config.width, config.eps)

    def _states(self, input_ids: Tensor, positions: CausalPass) -> Tensor:
        self._check_length(positions.end)
        x = self.drop(self.wte(input_ids) + self.wpe(arange(positions.start, positions.end)))
        for block in self.h:
            x = block(x, positions)
        hidden: Tensor = self.ln_f(x)
        return hidden
