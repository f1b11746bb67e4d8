"""BERT, RoBERTa and DistilBERT with a classification head, named as in their checkpoints."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

from zgrad import nn
from zgrad.core.tensor import Tensor
from zgrad.models.encoder_config import MULTI_LABEL, SINGLE_LABEL, EncoderConfig
from zgrad.models.layers import (
    ACTIVATIONS,
    Embedding,
    Linear,
    check_length,
    join_heads,
    split_heads,
)
from zgrad.models.pretrained import Checkpointable, Pretrained
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import zeros
from zgrad.ops.tensor.sequences import arange

# The same parts go by different paths in each family's checkpoints.
_BERT_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}
_DISTILBERT_LAYER = {
    "query": "attention.q_lin",
    "key": "attention.k_lin",
    "value": "attention.v_lin",
    "mix": "attention.out_lin",
    "mix_norm": "sa_layer_norm",
    "up": "ffn.lin1",
    "down": "ffn.lin2",
    "down_norm": "output_layer_norm",
}
_MODEL = {
    "bert": ("bert.encoder.layer", "bert.pooler.dense", "classifier"),
    "roberta": ("roberta.encoder.layer", "classifier.dense", "classifier.out_proj"),
    "distilbert": ("distilbert.transformer.layer", "pre_classifier", "classifier"),
}


def _place(owner: nn.Module, paths: Mapping[str, str], **parts: nn.Module) -> None:
    for role, part in parts.items():
        *parents, name = paths[role].split(".")
        holder = owner
        for parent in parents:
            if not hasattr(holder, parent):
                holder.add_module(parent, nn.Module())
            holder = getattr(holder, parent)
        holder.add_module(name, part)


def _find(owner: nn.Module, path: str) -> Any:
    return operator.attrgetter(path)(owner)


class Embeddings(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self._config = config
        # RoBERTa gives padding one position, and counts the other tokens from the next.
        self._padding = config.pad_token_id if config.base == "roberta" else None
        self.word_embeddings = Embedding(config.vocabulary, config.width, config.pad_token_id)
        self.position_embeddings = Embedding(config.positions, config.width, self._padding)
        if config.token_types:
            self.token_type_embeddings = Embedding(config.token_types, config.width)
        self.LayerNorm = nn.LayerNorm(config.width, config.eps)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor | None) -> Tensor:
        if self._padding is None:
            places = arange(input_ids.size(1))
        else:
            real = input_ids != self._padding
            places = real.cumsum(1) * real + self._padding
        added = self.position_embeddings(places)
        if self._config.token_types:
            types = zeros(1, dtype=places.dtype) if token_type_ids is None else token_type_ids
            added = added + self.token_type_embeddings(types)
        elif token_type_ids is not None:
            raise RuntimeError("Classifier: DistilBERT takes no token_type_ids")
        x = self.LayerNorm(self.word_embeddings(input_ids) + added)
        return F.dropout(x, self._config.dropout, self.training)


class Layer(Checkpointable):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self._config = config
        self._paths = _DISTILBERT_LAYER if config.base == "distilbert" else _BERT_LAYER
        width, inner = config.width, config.inner_width
        _place(
            self,
            self._paths,
            **{role: Linear(width, width) for role in ("query", "key", "value", "mix")},
            mix_norm=nn.LayerNorm(width, config.eps),
            up=Linear(width, inner),
            down=Linear(inner, width),
            down_norm=nn.LayerNorm(width, config.eps),
        )

    def _through(self, role: str, x: Tensor) -> Tensor:
        result: Tensor = _find(self, self._paths[role])(x)
        return result

    def forward(self, x: Tensor, context: Tensor, padding: Tensor | None) -> Tensor:
        """The next states of the positions `x`, which attend to all those of `context`."""
        config, through = self._config, self._through
        q, k, v = (
            split_heads(through(role, source), config.head_width)
            for role, source in (("query", x), ("key", context), ("value", context))
        )
        heads = F.scaled_dot_product_attention(
            q, k, v, padding, config.attention_dropout if self.training else 0.0
        )
        mixed = through("mix", join_heads(heads))
        if config.base != "distilbert":
            mixed = F.dropout(mixed, config.dropout, self.training)
        x = through("mix_norm", x + mixed)
        fed = through("down", ACTIVATIONS[config.activation](through("up", x)))
        return through("down_norm", x + F.dropout(fed, config.dropout, self.training))


class ClassifierOutput(NamedTuple):
    loss: Tensor | None
    logits: Tensor  # (batch, labels)


class Classifier(Pretrained):
    """An encoder that classifies a text by the last state of its first token."""

    _spare_tensors = (
        r"(cls|lm_head|qa_outputs|classifier|pre_classifier|vocab_\w+)\..*"
        r"|(roberta\.)?pooler\..*|.*\.(position_ids|token_type_ids)"
    )

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self._config, self._base_name, self._vocabulary = config, config.base, config.vocabulary
        unused = (config.pad_token_id or 0) + 1 if config.base == "roberta" else 0
        self._context_length = config.positions - unused
        self._paths = dict(zip(("layers", "pooler", "scorer"), _MODEL[config.base], strict=True))
        self._paths["embeddings"] = f"{config.base}.embeddings"
        self._untrained: list[str] = []  # the modules that the checkpoint did not have
        _place(
            self,
            self._paths,
            embeddings=Embeddings(config),
            layers=nn.ModuleList(Layer(config) for _ in range(config.layers)),
            pooler=Linear(config.width, config.width),
            scorer=Linear(config.width, len(config.labels)),
        )

    def _heads(self) -> list[str]:
        """BERT's pooler is pretrained, unless its checkpoint left that out."""
        pooler, scorer = self._paths["pooler"], self._paths["scorer"]
        is_base = self._config.base == "bert" and pooler not in self._untrained
        return [scorer] if is_base else [pooler, scorer]

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
    ) -> ClassifierOutput:
        """`labels` is (batch) of class numbers; the others are (batch, length)."""
        config, padding = self._config, self._padding_mask(input_ids, attention_mask)
        check_length("Classifier", input_ids.size(1), self._context_length)
        part = {role: _find(self, path) for role, path in self._paths.items()}
        x = part["embeddings"](input_ids, token_type_ids)
        *layers, last = part["layers"]
        for layer in layers:
            x = layer(x, x, padding)
        first = last(x[:, :1], x, padding)[:, 0]  # nothing reads the other tokens' last states

        if config.base == "roberta":
            first = F.dropout(first, config.classifier_dropout, self.training)
        pooled = part["pooler"](first)
        pooled = pooled.relu() if config.base == "distilbert" else pooled.tanh()
        logits = part["scorer"](F.dropout(pooled, config.classifier_dropout, self.training))
        return ClassifierOutput(None if labels is None else self._loss(logits, labels), logits)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Without a problem type, the number of labels and their dtype choose it."""
        implied = MULTI_LABEL if labels.is_floating_point() else SINGLE_LABEL
        problem = self._config.problem_type or (implied if logits.size(1) > 1 else "regression")
        if problem == SINGLE_LABEL:
            return F.cross_entropy(logits, labels.flatten().long())
        targets = labels.to(logits.dtype).reshape(logits.shape)
        if problem == MULTI_LABEL:
            return F.binary_cross_entropy_with_logits(logits, targets)
        return F.mse_loss(logits, targets)
