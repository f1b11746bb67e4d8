"""What sets BERT, RoBERTa and DistilBERT apart."""

from zgrad.models.config_fields import MOST_LAYERS, MOST_ROWS, Fields, check_size
from zgrad.models.families.layers import read_activation, read_widths


class BertConfig:
    name = "bert"  # of the backbone in its checkpoints
    usual_vocabulary, usual_pad_token_id = 30522, 0

    def __init__(self, fields: Fields) -> None:
        fields.absent_or("is_decoder", False)
        fields.absent_or("is_causal", False)
        fields.absent_or("position_embedding_type", "absolute")
        # Other heads' settings and traces of pretraining. Sinusoids are stored like any weight.
        fields.skip("tie_weights_ qa_dropout directionality pooler_*")
        fields.skip("sinusoidal_pos_embds sbert_ce_default_activation_function")
        self.tied = fields.flag("tie_word_embeddings", True)
        self.vocabulary = fields.count("vocab_size", self.usual_vocabulary, MOST_ROWS)
        self.positions = fields.count("max_position_embeddings", 512, MOST_ROWS)
        self.pad_token_id = fields.padding_id(self.vocabulary, self.usual_pad_token_id)
        self._read_layers(fields)
        rows = self.vocabulary + self.positions + self.token_types
        check_size(self.layers, self.width, 4 * self.width + 2 * self.inner_width, rows)

    def _read_layers(self, fields: Fields) -> None:
        self.token_types = fields.count("type_vocab_size", 2)
        self.layers = fields.count("num_hidden_layers", 12, MOST_LAYERS)
        self.width, self.head_width = read_widths(fields, "hidden_size", "num_attention_heads")
        self.inner_width = fields.count("intermediate_size", 3072)
        self.activation = read_activation(fields, "hidden_act", "gelu")
        self.eps = fields.number("layer_norm_eps", 1e-12)
        self.dropout = fields.probability("hidden_dropout_prob", 0.1)
        self.attention_dropout = fields.probability("attention_probs_dropout_prob", 0.1)
        self.classifier_dropout = fields.probability("classifier_dropout", self.dropout)


class RobertaConfig(BertConfig):
    name = "roberta"
    usual_vocabulary, usual_pad_token_id = 50265, 1

    def __init__(self, fields: Fields) -> None:
        super().__init__(fields)
        if self.pad_token_id is None or self.pad_token_id + 1 >= self.positions:
            raise fields.refusal("pad_token_id", "but RoBERTa's positions must follow it")


class DistilBertConfig(BertConfig):
    name = "distilbert"

    def _read_layers(self, fields: Fields) -> None:
        fields.aliases(hidden_size="dim", num_attention_heads="n_heads")
        fields.aliases(num_hidden_layers="n_layers")
        self.token_types, self.eps = 0, 1e-12
        self.layers = fields.count("n_layers", 6, MOST_LAYERS)
        self.width, self.head_width = read_widths(fields, "dim", "n_heads")
        self.inner_width = fields.count("hidden_dim", 3072)
        self.activation = read_activation(fields, "activation", "gelu")
        self.dropout = fields.probability("dropout", 0.1)
        self.attention_dropout = fields.probability("attention_dropout", 0.1)
        self.classifier_dropout = fields.probability("seq_classif_dropout", 0.2)
