"""What a model makes of its backbone's hidden states. A head is one class, and its line here."""

from zgrad.models.heads.causal_lm import CausalLm
from zgrad.models.heads.embedding import Embedder
from zgrad.models.heads.masked_lm import MaskedLm
from zgrad.models.heads.sequence_classification import SequenceClassifier
from zgrad.models.heads.token_classification import TokenClassifier
from zgrad.models.pretrained import HeadConfig, Pretrained

__all__ = [
    "CAUSAL_LM",
    "EMBEDDING",
    "HEADS",
    "MASKED_LM",
    "SEQUENCE_CLASSIFICATION",
    "TOKEN_CLASSIFICATION",
    "HeadConfig",
]

CAUSAL_LM, SEQUENCE_CLASSIFICATION = CausalLm._name, SequenceClassifier._name
MASKED_LM, TOKEN_CLASSIFICATION = MaskedLm._name, TokenClassifier._name
EMBEDDING = Embedder._name
# A checkpoint that names none of these gets the first that fits its backbone.
HEADS: list[type[Pretrained]] = [
    CausalLm,
    SequenceClassifier,
    TokenClassifier,
    MaskedLm,
    Embedder,
]
