"""What a head can ask of any family's backbone."""

from collections.abc import Mapping
from typing import Any

from zgrad import nn
from zgrad.backends.context import context
from zgrad.core.tensor import Tensor, describe
from zgrad.ops.checks import array_of
from zgrad.utils.checkpoint import checkpoint


class Backbone(nn.Module):
    """`backbone(input_ids, attention_mask)` gives the hidden states (batch, length, width)."""

    _name: str  # in a model. The checkpoint of one without a head leaves it off its tensors' names
    _embedding: str  # the path of the tokens' embedding
    _spare_tensors: str  # a checkpoint's that are no part of any model, as a regular expression
    _config: Any  # as its family reads it
    _token_types = 0
    _tagging_dropout = 0.1  # before a head that labels tokens
    _is_causal = False  # whether a token sees only those before it, as in a decoder
    _longest_shared = 0  # of rows that may be packed as a tree of their prefixes

    def __init__(self, vocabulary: int, width: int, context_length: int) -> None:
        super().__init__()
        self._vocabulary, self._width, self._context_length = vocabulary, width, context_length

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
        self._check_like_ids("attention_mask", attention_mask, input_ids)
        visible = attention_mask != 0
        # A recorded step must serve later batches too, which may have padding.
        is_needed = context.recorder is not None or not visible.all()
        return visible[:, None, None] if is_needed else None

    def _check_like_ids(self, name: str, given: Tensor, input_ids: Tensor) -> None:
        if array_of(type(self).__name__, given).shape != input_ids.shape:
            raise RuntimeError(
                f"{type(self).__name__}: {name} must have input_ids' shape"
                f" {list(input_ids.shape)}, got {describe(given)}"
            )

    def _check_length(self, length: int) -> None:
        """For a backbone that has learned an embedding for each position."""
        if length > self._context_length:
            raise RuntimeError(
                f"{type(self).__name__}: {length} tokens are more than its"
                f" {self._context_length} positions"
            )


class Checkpointable(nn.Module):
    """One of a backbone's repeated blocks, whose activations can be recomputed instead of kept."""

    _checkpoint_options: Mapping[str, Any] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._checkpoint_options is None:
            return super().__call__(*args, **kwargs)
        return checkpoint(super().__call__, *args, **self._checkpoint_options, **kwargs)
