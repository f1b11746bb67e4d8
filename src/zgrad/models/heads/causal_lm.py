"""Predicting each next token from a decoder's hidden states."""

import copy
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from zgrad import nn
from zgrad.backends.context import autocast_as, context
from zgrad.backends.storage import Array
from zgrad.core.grad_mode import is_grad_enabled, set_grad_enabled
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.causal import CausalBackbone
from zgrad.models.families.layers import Linear
from zgrad.models.families.packing import Packing, Rows, tokens_at
from zgrad.models.pretrained import HeadConfig, Pretrained
from zgrad.models.token_rows import TokenRows
from zgrad.ops.nn.losses.linear_cross_entropy import (
    IGNORED,
    Added,
    linear_cross_entropy,
    linear_row_losses,
)
from zgrad.ops.tensor.creation import full
from zgrad.ops.tensor.joining import cat


class CausalLm(Pretrained):
    """A decoder with a score for each token of its vocabulary."""

    _name, _architecture, _peft_task = "causal_lm", "ForCausalLM", "CAUSAL_LM"

    def __init__(self, backbone: CausalBackbone, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        self.lm_head = Linear(backbone._width, backbone._vocabulary, bias=False)
        if backbone._ties_output:
            self.lm_head.weight = backbone.get_parameter(f"{backbone._embedding}.weight")

    @classmethod
    def _fits(cls, backbone: Backbone) -> bool:
        return isinstance(backbone, CausalBackbone)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, labels: Tensor | None = None
    ) -> "CausalLmOutput":
        """Each is (batch, length). The loss is over each label but the first and those of -100."""
        hidden = self._hidden_states(input_ids, attention_mask)
        if labels is None:
            return CausalLmOutput(self, hidden, None)
        self._backbone._check_like_ids("labels", labels, input_ids)
        successors = cat([labels[:, 1:], full((len(labels), 1), IGNORED)], 1)
        return CausalLmOutput(self, hidden, self._loss(hidden, successors))

    def _hidden_states(self, input_ids: Tensor, *args: Any, **options: Any) -> Tensor:
        """What `lm_head` takes: (batch, length, width). The arguments are `CausalBackbone`'s."""
        hidden: Tensor = self._backbone(input_ids, *args, **options)
        return hidden

    def _loss(self, hidden: Tensor, targets: Tensor, divisor: float | None = None) -> Tensor:
        return linear_cross_entropy(hidden, self.lm_head.weight, targets, divisor, self._added())

    def _added(self) -> Added | None:
        head: nn.Module = self.lm_head
        return (head.ids, head.token_delta) if isinstance(head, TokenRows) else None

    def _packed_loss(self, rows: Rows, targets: Rows, divisor: float, shared: bool) -> Tensor:
        """As `_loss` of the padded rows, but with no work that cannot change it."""
        return self._loss(*self._before_targets(rows, targets, shared), divisor)

    def _packed_losses(self, rows: Rows, targets: Rows, shared: bool) -> Tensor:
        """The loss of each target that is not IGNORED, row after row."""
        hidden, learned = self._before_targets(rows, targets, shared)
        return linear_row_losses(hidden[0], self.lm_head.weight, learned[0], self._added())

    def _before_targets(self, rows: Rows, targets: Rows, shared: bool) -> tuple[Tensor, Tensor]:
        """The states (1, count, width) that predict the targets, and those (1, count)."""
        packing, labels = Packing.of(rows, shared), np.concatenate(targets).astype(np.int64)
        places = np.concatenate(packing.places)[labels != IGNORED]
        wanted, readers = np.unique(places, return_inverse=True)
        hidden = self._hidden_states(packing.ids, packing._replace(wanted=wanted))
        return tokens_at(hidden, readers), from_numpy(labels[None, labels != IGNORED])

    def _token_paths(self) -> tuple[str, str]:
        return f"{self._backbone_name}.{self._backbone._embedding}", "lm_head"


class CausalLmOutput:
    """`loss`, if there were labels, and `logits` (batch, length, vocabulary)."""

    def __init__(self, model: CausalLm, hidden: Tensor, loss: Tensor | None) -> None:
        self.loss = loss
        self._head, self._hidden, self._recording = model.lm_head, hidden, is_grad_enabled()
        self._autocast = context.autocast
        self._weights: list[tuple[Tensor, Array, int]] = []
        self._is_outdated = False
        if loss is None:
            vars(self)["logits"] = self._head(hidden)
        else:
            self._remember(p for p in model.parameters() if not p.is_compressed)

    @functools.cached_property
    def logits(self) -> Tensor:
        """The loss does without them, so they are computed only when first read."""
        if self._weights_have_changed():
            raise RuntimeError(
                "logits: the model's weights have changed since this forward pass; read .logits"
                " before the optimizer's step"
            )
        with set_grad_enabled(self._recording), autocast_as(self._autocast):
            logits: Tensor = self._head(self._hidden)
        return logits

    def _remember(self, weights: Iterable[Tensor]) -> None:
        self._weights = [(p, p._array, p._version) for p in weights]

    def _weights_have_changed(self) -> bool:
        return self._is_outdated or any(
            p._array is not array or p._version != seen for p, array, seen in self._weights
        )

    def _with_tensors(self, change: Callable[[Any], Any]) -> "CausalLmOutput":
        """For `zgrad.compile`, which takes the tensors out, and puts each replay's in."""
        other = copy.copy(self)
        for name in ("loss", "_hidden", "logits"):
            if name in vars(self):
                vars(other)[name] = change(vars(self)[name])
        if isinstance(self._hidden, Tensor):
            other._is_outdated = self._weights_have_changed()
        other._remember(weight for weight, _, _ in self._weights)
        return other
