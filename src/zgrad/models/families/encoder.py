"""The encoder of BERT, RoBERTa and DistilBERT, with the parameter names of their checkpoints."""

import numpy as np

from zgrad import nn
from zgrad.backends.dtypes import int32
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone, Checkpointable
from zgrad.models.families.encoder_config import BertConfig
from zgrad.models.families.layers import (
    ACTIVATIONS,
    Embedding,
    Linear,
    find,
    join_heads,
    place,
    split_heads,
)
from zgrad.models.families.packing import Packing
from zgrad.nn import functional as F
from zgrad.ops.nn.attention import packed_attention
from zgrad.ops.tensor.creation import zeros
from zgrad.ops.tensor.sequences import arange

# The parts of a layer, and their paths in BERT's checkpoints and in DistilBERT's.
_PATHS = {
    "query": ("attention.self.query", "attention.q_lin"),
    "key": ("attention.self.key", "attention.k_lin"),
    "value": ("attention.self.value", "attention.v_lin"),
    "mix": ("attention.output.dense", "attention.out_lin"),
    "mix_norm": ("attention.output.LayerNorm", "sa_layer_norm"),
    "up": ("intermediate.dense", "ffn.lin1"),
    "down": ("output.dense", "ffn.lin2"),
    "down_norm": ("output.LayerNorm", "output_layer_norm"),
}


class Embeddings(nn.Module):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self._config = config
        # RoBERTa gives padding one position, and counts the other tokens from the next.
        self._padding = config.pad_token_id if config.name == "roberta" else None
        self.word_embeddings = Embedding(config.vocabulary, config.width, config.pad_token_id)
        self.position_embeddings = Embedding(config.positions, config.width, self._padding)
        if config.token_types:
            self.token_type_embeddings = Embedding(config.token_types, config.width)
        self.LayerNorm = nn.LayerNorm(config.width, config.eps)

    def forward(
        self, input_ids: Tensor, token_type_ids: Tensor | None, packing: Packing | None
    ) -> Tensor:
        places = from_numpy(packing.positions) if packing else arange(input_ids.size(1))
        if self._padding is not None:
            real = input_ids != self._padding
            counts = real.cumsum(1)
            if packing:  # less those of earlier rows
                counts = counts - (counts - real.long())[:, arange(len(places)) - places]
            places = counts * real + self._padding
        added = self.position_embeddings(places)
        if self._config.token_types:
            types = zeros(1, dtype=places.dtype) if token_type_ids is None else token_type_ids
            added = added + self.token_type_embeddings(types)
        elif token_type_ids is not None:
            raise RuntimeError("Encoder: DistilBERT takes no token_type_ids")
        x = self.LayerNorm(self.word_embeddings(input_ids) + added)
        return F.dropout(x, self._config.dropout, self.training)


class Layer(Checkpointable):
    def __init__(self, config: BertConfig) -> None:
        super().__init__()
        self._config = config
        self._paths = {role: paths[config.name == "distilbert"] for role, paths in _PATHS.items()}
        width, inner = config.width, config.inner_width
        shapes = {"up": (width, inner), "down": (inner, width)}
        for role, path in self._paths.items():
            if role.endswith("norm"):
                place(self, path, nn.LayerNorm(width, config.eps))
            else:
                place(self, path, Linear(*shapes.get(role, (width, width))))

    def _through(self, role: str, x: Tensor) -> Tensor:
        result: Tensor = find(self, self._paths[role])(x)
        return result

    def forward(self, x: Tensor, context: Tensor, mask: Tensor | None) -> Tensor:
        """The next states of the positions `x`, which attend to those of `context`.

        `mask` is that of padding, or the spans of packed rows.
        """
        config, through = self._config, self._through
        q, k, v = (
            split_heads(through(role, source), config.head_width)
            for role, source in (("query", x), ("key", context), ("value", context))
        )
        dropout = config.attention_dropout if self.training else 0.0
        if mask is not None and mask.dtype is int32:
            heads = packed_attention(q, k, v, mask, dropout, None)
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        mixed = through("mix", join_heads(heads))
        if config.name != "distilbert":
            mixed = F.dropout(mixed, config.dropout, self.training)
        x = through("mix_norm", x + mixed)
        fed = through("down", ACTIVATIONS[config.activation](through("up", x)))
        return through("down_norm", x + F.dropout(fed, config.dropout, self.training))


class Encoder(Backbone):
    _embedding = "embeddings.word_embeddings"
    _spare_tensors = (
        r"(cls|lm_head|qa_outputs|classifier|pre_classifier|vocab_\w+)\..*"
        r"|(bert\.|roberta\.)?pooler\..*|.*\.(position_ids|token_type_ids)"
    )

    def __init__(self, config: BertConfig) -> None:
        unused = (config.pad_token_id or 0) + 1 if config.name == "roberta" else 0
        super().__init__(config.vocabulary, config.width, config.positions - unused)
        self._config, self._name, self._token_types = config, config.name, config.token_types
        is_distilled = config.name == "distilbert"
        self._tagging_dropout = config.dropout if is_distilled else config.classifier_dropout
        self._layers = "transformer.layer" if is_distilled else "encoder.layer"
        self.embeddings = Embeddings(config)
        place(self, self._layers, nn.ModuleList(Layer(config) for _ in range(config.layers)))

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        token_type_ids: Tensor | None = None,
        only_first: bool = False,
    ) -> Tensor:
        """With `only_first`, the last layer computes just the first token: (batch, 1, width)."""
        packing = attention_mask if isinstance(attention_mask, Packing) else None
        if isinstance(attention_mask, Packing):
            mask: Tensor | None = attention_mask.spans(causal=False)
        else:
            mask = self._padding_mask(input_ids, attention_mask)
        self._check_length(int(packing.positions.max()) + 1 if packing else input_ids.size(1))
        x = self.embeddings(input_ids, token_type_ids, packing)
        *layers, last = find(self, self._layers)
        for layer in layers:
            x = layer(x, x, mask)
        queries = x[:, :1] if only_first else x
        if packing:
            if only_first:
                packing = packing._replace(wanted=np.flatnonzero(packing.positions == 0))
            queries, mask = packing.only_wanted(x), packing.spans(causal=False, is_last=True)
        hidden: Tensor = last(queries, x, mask)
        return hidden.transpose(0, 1) if packing and only_first else hidden
