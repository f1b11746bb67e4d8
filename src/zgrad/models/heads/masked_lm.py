"""Predicting the tokens that were hidden from an encoder."""

from typing import ClassVar

from zgrad import nn
from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.encoder import Encoder
from zgrad.models.families.layers import ACTIVATIONS, Linear, find, place
from zgrad.models.heads.token_classification import TokenHead
from zgrad.models.pretrained import HeadConfig
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import empty


class Vocabulary(nn.Module):
    """The output layer. It is no `nn.Linear`, since an adapter would merge into the embedding."""

    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight, self.bias = weight, nn.Parameter(empty(len(weight)))

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class MaskedLm(TokenHead):
    """An encoder with a score for each token of its vocabulary."""

    _name, _architecture, _peft_task = "masked_lm", "ForMaskedLM", None
    _paths: ClassVar = {
        "bert": (
            "cls.predictions.transform.dense",
            "cls.predictions.transform.LayerNorm",
            "cls.predictions",
        ),
        "roberta": ("lm_head.dense", "lm_head.layer_norm", "lm_head"),
        "distilbert": ("vocab_transform", "vocab_layer_norm", "vocab_projector"),
    }

    def __init__(self, backbone: Encoder, head: HeadConfig) -> None:
        super().__init__(backbone, head)
        config, (dense, norm, last) = backbone._config, self._head_paths
        self._activation = "gelu" if backbone._name == "roberta" else config.activation
        place(self, dense, Linear(config.width, config.width))
        place(self, norm, nn.LayerNorm(config.width, config.eps))
        output = Vocabulary(backbone.get_parameter(f"{backbone._embedding}.weight"))
        self._output = last if backbone._name == "distilbert" else f"{last}.decoder"
        place(self, self._output, output)
        find(self, last).bias = output.bias  # where checkpoints have it

    @classmethod
    def _fits(cls, backbone: Backbone) -> bool:
        return isinstance(backbone, Encoder) and backbone._config.tied

    def _scores(self, hidden: Tensor) -> Tensor:
        dense, norm, output = (find(self, x) for x in (*self._head_paths[:2], self._output))
        logits: Tensor = output(norm(ACTIVATIONS[self._activation](dense(hidden))))
        return logits

    def _start(self, path: str, spread: float) -> None:
        if path == self._head_paths[0]:
            super()._start(path, spread)
        elif path == self._head_paths[-1]:
            nn.init.zeros_(find(self, path).bias)

    def _trained_beside_adapters(self) -> list[str]:
        return [path for path in self._head_paths[:2] if path in self._new_modules]
