"""Scoring each token of a text."""

from typing import ClassVar

from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.layers import Linear, find, place
from zgrad.models.families.packing import Packing
from zgrad.models.pretrained import HeadConfig, Output, Pretrained
from zgrad.nn import functional as F


class TokenClassifier(Pretrained):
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

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        labels: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
    ) -> Output:
        """Each is (batch, length), and the logits (batch, length, labels). -100 is no label."""
        hidden = self._states(input_ids, attention_mask, token_type_ids)
        hidden = F.dropout(hidden, self._backbone._tagging_dropout, self.training)
        return self._by_token(find(self, self._head_paths[0])(hidden), input_ids, labels)
