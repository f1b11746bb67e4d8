"""Scoring each token of a text."""

from typing import ClassVar

from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.layers import Linear, find, place
from zgrad.models.families.packing import Packing
from zgrad.models.pretrained import HeadConfig, Output, Pretrained
from zgrad.nn import functional as F


class TokenHead(Pretrained):
    """A subclass turns each token's state into its scores."""

    def _scores(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        labels: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
    ) -> Output:
        """Each is (batch, length), and the logits (batch, length, classes). -100 is no label."""
        logits = self._scores(self._states(input_ids, attention_mask, token_type_ids))
        if labels is None:
            return Output(None, logits)
        self._backbone._check_like_ids("labels", labels, input_ids)
        return Output(F.cross_entropy(logits.flatten(0, 1), labels.flatten()), logits)


class TokenClassifier(TokenHead):
    """A backbone with a score for each label at each token."""

    _name = "token_classification"
    _architecture, _peft_task = "ForTokenClassification", "TOKEN_CLS"
    _paths: ClassVar = {
        **dict.fromkeys(("bert", "roberta", "distilbert", "transformer"), ("classifier",)),
        "model": ("score",),
    }
    _has_labels = True

    def __init__(self, backbone: Backbone, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        place(self, self._head_paths[0], Linear(backbone._width, len(head.labels)))

    def _scores(self, hidden: Tensor) -> Tensor:
        hidden = F.dropout(hidden, self._backbone._tagging_dropout, self.training)
        logits: Tensor = find(self, self._head_paths[0])(hidden)
        return logits
