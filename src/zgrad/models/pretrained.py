"""What every model that `load` returns has in common."""

from pathlib import Path
from typing import ClassVar, NamedTuple

from zgrad import nn
from zgrad.autograd.ops.checks import array_of
from zgrad.autograd.tensor import Tensor, describe
from zgrad.formats.json_files import JsonObject
from zgrad.models.hub import Source


class Origin(NamedTuple):
    source: Source
    config: JsonObject  # config.json
    companions: Path  # the folder of the tokenizer
    fingerprint: str | None  # of the weights, if they came from `source` too


class Pretrained(nn.Module):
    # The checkpoint's tensors that are no part of this model, as a regular expression.
    _spare_tensors: ClassVar[str]
    _base_name: str  # which the checkpoint of a model without a head leaves off its names
    _origin: Origin
    _context_length: int
    _vocabulary: int

    def _heads(self) -> list[str]:
        """The modules that are trained whole beside an adapter."""
        return []

    def _padding_mask(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor | None:
        """Checks the inputs. True for the keys (batch, 1, 1, length) that may be attended to."""
        name = type(self).__name__
        if array_of(name, input_ids).ndim != 2 or not input_ids.numel():
            raise RuntimeError(
                f"{name}: input_ids must be (batch, length) and not empty, got"
                f" {describe(input_ids)}"
            )
        if attention_mask is None:
            return None
        if array_of(name, attention_mask).shape != input_ids.shape:
            raise RuntimeError(
                f"{name}: attention_mask must have input_ids' shape {list(input_ids.shape)}, got"
                f" {describe(attention_mask)}"
            )
        visible = attention_mask != 0
        return None if visible.all() else visible[:, None, None]
