"""What sets BERT, RoBERTa and DistilBERT apart."""

from dataclasses import dataclass

from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, MOST_WIDTH, Fields, check_size
from zgrad.models.layers import head_width, read_activation

# Each model type's base model, and the class that transformers has for its classifier.
FAMILIES = {
    "bert": ("bert", "BertForSequenceClassification"),
    "roberta": ("roberta", "RobertaForSequenceClassification"),
    "xlm-roberta": ("roberta", "XLMRobertaForSequenceClassification"),
    "distilbert": ("distilbert", "DistilBertForSequenceClassification"),
}
SINGLE_LABEL, MULTI_LABEL = "single_label_classification", "multi_label_classification"


@dataclass(frozen=True)
class EncoderConfig:
    base: str  # "bert", "roberta" or "distilbert"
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
    initializer_range: float
    labels: tuple[str, ...]
    problem_type: str | None

    def __post_init__(self) -> None:
        rows = self.vocabulary + self.positions + self.token_types + len(self.labels)
        check_size(self.layers, self.width, 4 * self.width + 2 * self.inner_width, rows)


def numbered_labels(count: int) -> tuple[str, ...]:
    return tuple(f"LABEL_{number}" for number in range(count))


def read_labels(fields: Fields) -> tuple[str, ...]:
    names = fields.get("id2label")
    if names is None:
        return numbered_labels(fields.count("num_labels", 2))
    numbers = [str(number) for number in range(len(names))] if isinstance(names, dict) else []
    if not 0 < len(numbers) <= MOST_WIDTH or set(names) != set(numbers):
        raise fields.refusal("id2label", "but must name the labels from 0 up")
    return tuple(str(names[number]) for number in numbers)


def read_problem_type(fields: Fields) -> str | None:
    kinds = None, SINGLE_LABEL, MULTI_LABEL, "regression"
    kind: str | None = fields.choice("problem_type", kinds)
    return kind


def read_encoder_config(family: str, fields: Fields) -> EncoderConfig:
    base = FAMILIES[family][0]
    distilled = base == "distilbert"
    fields.absent_or("is_decoder", False)
    fields.absent_or("is_causal", False)
    fields.absent_or("position_embedding_type", "absolute")
    # Other heads' settings and traces of pretraining. Sinusoids are stored like any other weight.
    fields.skip("tie_word_embeddings tie_weights_ qa_dropout directionality pooler_*")
    fields.skip("sinusoidal_pos_embds sbert_ce_default_activation_function")
    if distilled:
        fields.aliases(
            hidden_size="dim", num_attention_heads="n_heads", num_hidden_layers="n_layers"
        )

    def named(usual: str, distilbert: str) -> str:
        return distilbert if distilled else usual

    vocabulary = fields.count("vocab_size", 50265 if base == "roberta" else 30522, MOST_ROWS)
    positions = fields.count("max_position_embeddings", 512, MOST_ROWS)
    width = named("hidden_size", "dim")
    dropout = fields.probability(named("hidden_dropout_prob", "dropout"), 0.1)
    pad_token_id = fields.padding_id(vocabulary, int(base == "roberta"))
    if base == "roberta" and (pad_token_id is None or pad_token_id + 1 >= positions):
        raise fields.refusal("pad_token_id", "but RoBERTa's positions must follow it")
    return EncoderConfig(
        base=base,
        vocabulary=vocabulary,
        positions=positions,
        token_types=0 if distilled else fields.count("type_vocab_size", 2),
        pad_token_id=pad_token_id,
        layers=fields.count(
            named("num_hidden_layers", "n_layers"), 6 if distilled else 12, MOST_LAYERS
        ),
        width=fields.count(width, 768),
        inner_width=fields.count(named("intermediate_size", "hidden_dim"), 3072),
        head_width=head_width(fields, width, named("num_attention_heads", "n_heads")),
        activation=read_activation(fields, named("hidden_act", "activation"), "gelu"),
        eps=1e-12 if distilled else fields.number("layer_norm_eps", 1e-12),
        dropout=dropout,
        attention_dropout=fields.probability(
            named("attention_probs_dropout_prob", "attention_dropout"), 0.1
        ),
        classifier_dropout=fields.probability(
            named("classifier_dropout", "seq_classif_dropout"), 0.2 if distilled else dropout
        ),
        initializer_range=fields.number("initializer_range", 0.02),
        labels=read_labels(fields),
        problem_type=read_problem_type(fields),
    )
