"""What every model that `load` returns has in common."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

from zgrad import nn
from zgrad.backends.context import context
from zgrad.core.tensor import Tensor, describe
from zgrad.formats.json_files import JsonObject
from zgrad.models.hub import Source
from zgrad.ops.checks import array_of
from zgrad.utils.checkpoint import checkpoint


class Origin(NamedTuple):
    source: Source
    config: JsonObject  # config.json
    companions: tuple[Source, ...]  # of the tokenizer's files: a base's, and then its adapter's
    fingerprint: str | None  # of the weights, if they came from `source` too
    tensors: dict[str, tuple[str, int]]  # each parameter's stored name, and its version as read

    def identity(self) -> str:
        """Of the weights and of the config, less the notes on what wrote it."""
        notes = "_", "transformers_version"
        config = {name: x for name, x in self.config.items() if not name.startswith(notes)}
        text = json.dumps([self.fingerprint, config], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def note_replaced(self, names: Iterable[str]) -> None:
        for name in self.tensors.keys() & names:
            self.tensors[name] = self.tensors[name][0], -1


class Checkpointable(nn.Module):
    """One of a model's repeated blocks, whose activations can be recomputed instead of kept."""

    _checkpoint_options: Mapping[str, Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._checkpoint_options is None:
            return super().__call__(*args, **kwargs)
        return checkpoint(super().__call__, *args, **self._checkpoint_options, **kwargs)


class Pretrained(nn.Module):
    # The checkpoint's tensors that are no part of this model, as a regular expression.
    _spare_tensors: ClassVar[str]
    _base_name: str  # which the checkpoint of a model without a head leaves off its names
    _origin: Origin
    _context_length: int
    _vocabulary: int
    _dropped_head: str | None = None  # a trained one of the checkpoint's, which this model lacks

    def gradient_checkpointing_enable(
        self, gradient_checkpointing_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        """Keep only each block's input for backward. The options are those of `checkpoint`."""
        for block in self._blocks():
            block._checkpoint_options = dict(gradient_checkpointing_kwargs or {})

    def gradient_checkpointing_disable(self) -> None:
        """Keep every activation again."""
        for block in self._blocks():
            block._checkpoint_options = None

    @property
    def is_gradient_checkpointing(self) -> bool:
        """Whether backward computes the blocks again."""
        return any(block._checkpoint_options is not None for block in self._blocks())

    def _blocks(self) -> list[Checkpointable]:
        return [module for module in self.modules() if isinstance(module, Checkpointable)]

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
        # A recorded step must serve later batches too, which may have padding.
        is_needed = context.recorder is not None or not visible.all()
        return visible[:, None, None] if is_needed else None
