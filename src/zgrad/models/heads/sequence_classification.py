"""Scoring a whole text by the last state of its first token."""

from typing import ClassVar, NamedTuple

from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import Fields
from zgrad.models.families.encoder import Encoder
from zgrad.models.families.layers import Linear, find, place
from zgrad.models.families.packing import Packing
from zgrad.models.pretrained import HeadConfig, Pretrained, read_labels
from zgrad.nn import functional as F

SINGLE_LABEL, MULTI_LABEL = "single_label_classification", "multi_label_classification"


class ClassifierOutput(NamedTuple):
    loss: Tensor | None
    logits: Tensor  # (batch, labels)


class SequenceClassifier(Pretrained):
    """An encoder with a score for each label."""

    _name = "sequence_classification"
    _architecture, _peft_task = "ForSequenceClassification", "SEQ_CLS"
    _paths: ClassVar = {
        "bert": ("bert.pooler.dense", "classifier"),
        "roberta": ("classifier.dense", "classifier.out_proj"),
        "distilbert": ("pre_classifier", "classifier"),
    }
    _has_labels, _reads_every_token = True, False

    def __init__(self, backbone: Encoder, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        self._dropout = backbone._config.classifier_dropout
        pooler, scorer = self._head_paths
        place(self, pooler, Linear(backbone._width, backbone._width))
        place(self, scorer, Linear(backbone._width, len(head.labels)))

    @classmethod
    def _read_head(cls, fields: Fields) -> HeadConfig:
        problem = fields.choice("problem_type", (None, SINGLE_LABEL, MULTI_LABEL, "regression"))
        return HeadConfig(cls._name, read_labels(fields), problem)

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        labels: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
    ) -> ClassifierOutput:
        """`labels` is (batch) of class numbers; the others are (batch, length)."""
        pooler, scorer = (find(self, path) for path in self._head_paths)
        first = self._backbone(input_ids, attention_mask, token_type_ids, only_first=True)[:, 0]
        if self._backbone_name == "roberta":
            first = F.dropout(first, self._dropout, self.training)
        pooled = pooler(first)
        pooled = pooled.relu() if self._backbone_name == "distilbert" else pooled.tanh()
        logits = scorer(F.dropout(pooled, self._dropout, self.training))
        return ClassifierOutput(None if labels is None else self._loss(logits, labels), logits)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Without a problem type, the number of labels and their dtype choose it."""
        implied = MULTI_LABEL if labels.is_floating_point() else SINGLE_LABEL
        problem = self._head.problem_type or (implied if logits.size(1) > 1 else "regression")
        if problem == SINGLE_LABEL:
            return F.cross_entropy(logits, labels.flatten().long())
        targets = labels.to(logits.dtype).reshape(logits.shape)
        if problem == MULTI_LABEL:
            return F.binary_cross_entropy_with_logits(logits, targets)
        return F.mse_loss(logits, targets)
