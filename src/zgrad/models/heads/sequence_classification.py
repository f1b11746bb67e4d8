"""Scoring a whole text by the last state of one token: an encoder's first, or a decoder's last."""

from typing import ClassVar

import numpy as np

from zgrad.core.grad_mode import no_grad
from zgrad.core.tensor import Tensor
from zgrad.formats.json_files import JsonObject
from zgrad.models.config_fields import Fields
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.layers import Linear, find, place
from zgrad.models.families.packing import Packing, tokens_at
from zgrad.models.pretrained import HeadConfig, Output, Pretrained, read_labels
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import tensor
from zgrad.ops.tensor.sequences import arange

SINGLE_LABEL, MULTI_LABEL = "single_label_classification", "multi_label_classification"
REGRESSION = "regression"
_SCALE = "zgrad_scale"  # in the config that a run keeps


class SequenceClassifier(Pretrained):
    """A backbone with a score for each label."""

    _name = "sequence_classification"
    _architecture, _peft_task = "ForSequenceClassification", "SEQ_CLS"
    _paths: ClassVar = {
        "bert": ("bert.pooler.dense", "classifier"),
        "roberta": ("classifier.dense", "classifier.out_proj"),
        "distilbert": ("pre_classifier", "classifier"),
        **dict.fromkeys(("model", "transformer"), ("score",)),
    }
    _has_labels, _reads_every_token = True, False

    def __init__(self, backbone: Backbone, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        *poolers, scorer = self._head_paths
        for pooler in poolers:
            self._dropout = backbone._config.classifier_dropout
            place(self, pooler, Linear(backbone._width, backbone._width))
        place(self, scorer, Linear(backbone._width, len(head.labels), bias=bool(poolers)))

    @classmethod
    def _read_head(cls, fields: Fields) -> HeadConfig:
        problem = fields.choice("problem_type", (None, SINGLE_LABEL, MULTI_LABEL, REGRESSION))
        scale = tuple(fields.list_of(_SCALE, float, "numbers"))
        return HeadConfig(cls._name, read_labels(fields), problem, scale)

    def _current_config(self) -> JsonObject:
        config = super()._current_config()
        config.pop(_SCALE, None)
        if self._head.problem_type == REGRESSION:  # or its CrossEncoder would add a sigmoid
            config.setdefault("sentence_transformers", {"activation_fn": "torch.nn.Identity"})
        return config | ({_SCALE: list(self._head.scale)} if self._head.scale else {})

    @no_grad()
    def _finish(self) -> None:
        """The scale goes into the last layer, where every other tool finds it."""
        if self._head.scale:
            scorer, (factor, *offsets) = find(self, self._head_paths[-1]), self._head.scale
            scorer.weight.mul_(factor)
            if scorer.bias is not None:
                scorer.bias.mul_(factor).add_(tensor(offsets))
            self._head = self._head._replace(scale=())

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        labels: Tensor | None = None,
        *,
        token_type_ids: Tensor | None = None,
    ) -> Output:
        """`labels` is (batch) of class numbers; the others are (batch, length)."""
        pool = self._last_states if self._backbone._is_causal else self._pooled
        logits = find(self, self._head_paths[-1])(pool(input_ids, attention_mask, token_type_ids))
        if self._head.scale:
            factor, *offsets = self._head.scale
            logits = logits.float() * factor + tensor(offsets)
        return Output(None if labels is None else self._loss(logits, labels), logits)

    def _pooled(self, ids: Tensor, mask: Tensor | Packing | None, types: Tensor | None) -> Tensor:
        first = self._backbone(ids, mask, types, only_first=True)[:, 0]
        if self._backbone_name == "roberta":
            first = F.dropout(first, self._dropout, self.training)
        pooled = find(self, self._head_paths[0])(first)
        pooled = pooled.relu() if self._backbone_name == "distilbert" else pooled.tanh()
        return F.dropout(pooled, self._dropout, self.training)

    def _last_states(
        self, ids: Tensor, mask: Tensor | Packing | None, types: Tensor | None
    ) -> Tensor:
        """Of each row's last token that is not the config's padding, as in transformers."""
        padding = self._origin.config.get("pad_token_id")
        padding = padding if isinstance(padding, int) else -1
        if isinstance(mask, Packing):
            lasts = [row[mask.tokens[row] != padding].max(initial=row[0]) for row in mask.places]
            wanted, readers = np.unique(lasts, return_inverse=True)
            return tokens_at(self._states(ids, mask._replace(wanted=wanted), types), readers)[0]
        hidden = self._states(ids, mask, types)
        is_real = (ids != padding) if mask is None else (ids != padding) & (mask != 0)
        return hidden[arange(len(ids)), (arange(ids.size(1)) * is_real).argmax(1)]

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Without a problem type, the number of labels and their dtype choose it."""
        implied = MULTI_LABEL if labels.is_floating_point() else SINGLE_LABEL
        problem = self._head.problem_type or (implied if logits.size(1) > 1 else REGRESSION)
        if problem == SINGLE_LABEL:
            return F.cross_entropy(logits, labels.flatten().long())
        targets = labels.to(logits.dtype).reshape(logits.shape)
        if problem == MULTI_LABEL:
            return F.binary_cross_entropy_with_logits(logits, targets)
        return F.mse_loss(logits, targets)
