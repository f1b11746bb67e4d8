"""What sets BERT, RoBERTa and DistilBERT apart."""

from dataclasses import dataclass
from typing import Any

from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, Fields, check_size
from zgrad.models.families.layers import head_width, read_activation


@dataclass(frozen=True)
class EncoderConfig:
    name: str  # "bert", "roberta" or "distilbert"
    vocabulary: int
    positions: int
    token_types: int  # 0 if it has none
    pad_token_id: int | None
    layers: int
    width: int
    inner_width: int
    head_width: int
    activation: str
    eps: float
    dropout: float
    attention_dropout: float
    classifier_dropout: float

    def __post_init__(self) -> None:
        rows = self.vocabulary + self.positions + self.token_types
        check_size(self.layers, self.width, 4 * self.width + 2 * self.inner_width, rows)


def read_bert(fields: Fields) -> EncoderConfig:
    return _read_encoder(fields, "bert", 30522, 0)


def read_roberta(fields: Fields) -> EncoderConfig:
    config = _read_encoder(fields, "roberta", 50265, 1)
    if config.pad_token_id is None or config.pad_token_id + 1 >= config.positions:
        raise fields.refusal("pad_token_id", "but RoBERTa's positions must follow it")
    return config


def read_distilbert(fields: Fields) -> EncoderConfig:
    fields.aliases(hidden_size="dim", num_attention_heads="n_heads", num_hidden_layers="n_layers")
    return EncoderConfig(
        name="distilbert",
        token_types=0,
        layers=fields.count("n_layers", 6, MOST_LAYERS),
        width=fields.count("dim", 768),
        inner_width=fields.count("hidden_dim", 3072),
        head_width=head_width(fields, "dim", "n_heads"),
        activation=read_activation(fields, "activation", "gelu"),
        eps=1e-12,
        dropout=fields.probability("dropout", 0.1),
        attention_dropout=fields.probability("attention_dropout", 0.1),
        classifier_dropout=fields.probability("seq_classif_dropout", 0.2),
        **_shared(fields, 30522, 0),
    )


def _read_encoder(fields: Fields, name: str, vocabulary: int, pad_token_id: int) -> EncoderConfig:
    dropout = fields.probability("hidden_dropout_prob", 0.1)
    return EncoderConfig(
        name=name,
        token_types=fields.count("type_vocab_size", 2),
        layers=fields.count("num_hidden_layers", 12, MOST_LAYERS),
        width=fields.count("hidden_size", 768),
        inner_width=fields.count("intermediate_size", 3072),
        head_width=head_width(fields, "hidden_size", "num_attention_heads"),
        activation=read_activation(fields, "hidden_act", "gelu"),
        eps=fields.number("layer_norm_eps", 1e-12),
        dropout=dropout,
        attention_dropout=fields.probability("attention_probs_dropout_prob", 0.1),
        classifier_dropout=fields.probability("classifier_dropout", dropout),
        **_shared(fields, vocabulary, pad_token_id),
    )


def _shared(fields: Fields, vocabulary: int, pad_token_id: int) -> dict[str, Any]:
    """The fields that all three name alike. The arguments are a family's defaults."""
    fields.absent_or("is_decoder", False)
    fields.absent_or("is_causal", False)
    fields.absent_or("position_embedding_type", "absolute")
    # Other heads' settings and traces of pretraining. Sinusoids are stored like any other weight.
    fields.skip("tie_word_embeddings tie_weights_ qa_dropout directionality pooler_*")
    fields.skip("sinusoidal_pos_embds sbert_ce_default_activation_function")
    vocabulary = fields.count("vocab_size", vocabulary, MOST_ROWS)
    return {
        "vocabulary": vocabulary,
        "positions": fields.count("max_position_embeddings", 512, MOST_ROWS),
        "pad_token_id": fields.padding_id(vocabulary, pad_token_id),
    }
