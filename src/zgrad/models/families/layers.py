"""Layers that the models share. Their weights start unset, since a checkpoint will fill them."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from zgrad import nn
from zgrad.core.tensor import Tensor
from zgrad.models.config_fields import Fields
from zgrad.nn import functional as F
from zgrad.ops.tensor.creation import empty

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "silu": F.silu,
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}
_SPELLINGS = {
    "silu": "silu",
    "swish": "silu",
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
}


def read_activation(fields: Fields, name: str, default: str) -> str:
    return _SPELLINGS[fields.choice(name, _SPELLINGS, default)]


class Linear(nn.Linear):
    def reset_parameters(self) -> None:
        pass


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        pass


class TransposedLinear(Linear):
    """GPT-2's projection, whose weight is stored as (in_features, out_features)."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        self.weight = nn.Parameter(empty(in_features, out_features))

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight.t(), self.bias)


def split_heads(x: Tensor, head_width: int) -> Tensor:
    """(batch, length, heads * head_width) -> (batch, heads, length, head_width)"""
    return x.unflatten(-1, (-1, head_width)).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def read_widths(fields: Fields, width_name: str, heads_name: str) -> tuple[int, int]:
    """The model's and an attention head's. GPT-2 and the encoders all default to 12 in 768."""
    width, heads = fields.count(width_name, 768), fields.count(heads_name, 12)
    if width % heads:
        raise fields.refusal(heads_name, f"which does not divide the {width_name} of {width}")
    return width, width // heads


def place(owner: nn.Module, path: str, part: nn.Module) -> None:
    """Puts `part` at a dotted path, with an empty module for each step there that is missing."""
    *parents, name = path.split(".")
    for parent in parents:
        if not hasattr(owner, parent):
            owner.add_module(parent, nn.Module())
        owner = getattr(owner, parent)
    owner.add_module(name, part)


def find(owner: nn.Module, path: str) -> Any:
    return operator.attrgetter(path)(owner)
