"""What decoders share: attention over the tokens so far, and a cache of their keys and values."""

import functools
from collections.abc import Sequence

import numpy as np

from zgrad.backends.dtypes import DType
from zgrad.core.interop import from_numpy
from zgrad.core.tensor import Tensor
from zgrad.models.families.backbone import Backbone
from zgrad.models.families.layers import join_heads
from zgrad.models.families.packing import Packing, tokens_at
from zgrad.models.families.rotary import Rope, angle_tables, computed_angles
from zgrad.nn import functional as F
from zgrad.onnx.trace import is_in_onnx_export
from zgrad.ops.nn.attention import packed_attention
from zgrad.ops.tensor.joining import cat
from zgrad.ops.tensor.sequences import arange


class KeyValueCache:
    """Each layer's keys and values for the first `length` tokens. For use without gradients."""

    def __init__(self) -> None:
        self.length = 0
        self.buffers: dict[tuple[int, str], Tensor] = {}  # (batch, heads, room, width)

    def extended(self, layer: int, role: str, new: Tensor) -> Tensor:
        """Everything so far, after storing `new` behind the first `length`."""
        batch, heads, count, width = new.shape
        end, buffer = self.length + count, self.buffers.get((layer, role))
        if buffer is None or buffer.size(2) < end:
            larger = self.buffers[layer, role] = new.new_empty(batch, heads, 2 * end, width)
            if buffer is not None:
                larger[:, :, : self.length] = buffer[:, :, : self.length]
            buffer = larger
        buffer[:, :, self.length : end] = new
        return buffer[:, :, :end]


class CausalPass:
    """One forward pass, over the positions from `start` to `end`."""

    def __init__(
        self,
        length: int,
        padding: Tensor | None,
        cache: KeyValueCache | None,
        lengths: tuple[int, ...] = (),
    ) -> None:
        """`lengths` has each row's whole text's, if those are not `end`."""
        self.start = cache.length if cache else 0
        self.end = self.start + length
        self.lengths = lengths or (self.end,)
        self._padding, self._cache = padding, cache
        self._masks: dict[int | None, Tensor | None] = {}

    def places(self) -> Tensor:
        """Each token's position, which broadcasts to (rows, length)."""
        return arange(self.start, self.end)

    def angles(self, rope: Rope, dtype: DType) -> tuple[Tensor, Tensor]:
        """The cosines and sines by which each token's heads turn."""
        return angle_tables(rope, range(self.start, self.end), self.lengths, dtype)

    def queries(self, layer: int, x: Tensor) -> Tensor:  # noqa: ARG002
        """Of (..., length, width), the tokens whose next states this layer has to compute."""
        return x

    def attend(
        self,
        layer: int,
        qkv: tuple[Tensor, Tensor, Tensor],
        scale: float | None,
        dropout: float,
        window: int | None = None,
    ) -> Tensor:
        """Each of `qkv` is (batch, heads, length, width) -> (batch, length, heads * width)."""
        q, k, v = qkv
        if self._cache:
            k, v = self._cache.extended(layer, "key", k), self._cache.extended(layer, "value", v)
        if window not in self._masks:
            is_plain = self.end <= (window or self.end) and self.start in (0, self.end - 1)
            self._masks[window] = self._padding if is_plain else self._mask(window)
        # The kernel's own causal mask lines the first query up with the first key.
        heads = F.scaled_dot_product_attention(
            q, k, v, self._masks[window], dropout, not self.start, scale=scale, enable_gqa=True
        )
        return join_heads(heads)

    def _mask(self, window: int | None) -> Tensor:
        behind = arange(self.start, self.end)[:, None] - arange(self.end)
        near = (behind >= 0) & (behind < window) if window else behind >= 0
        return near if self._padding is None else near & self._padding


class PackedPass(CausalPass):
    """One over packed rows, whose last layer has queries only for the wanted tokens."""

    def __init__(self, packing: Packing, layers: int) -> None:
        self._packing, self._last = packing, layers - 1
        self._spans = functools.cache(functools.partial(packing.spans, True))
        self.start, self.end = 0, int(packing.positions.max()) + 1
        self.lengths = tuple(len(row) + packing.ahead for row in packing.places)

    def places(self) -> Tensor:
        return from_numpy(self._packing.positions)

    def angles(self, rope: Rope, dtype: DType) -> tuple[Tensor, Tensor]:
        cos, sin = super().angles(rope, dtype)
        return self._at_tokens(cos), self._at_tokens(sin)

    def _at_tokens(self, table: Tensor) -> Tensor:
        """From (1 or rows, 1, positions, width), each token's own."""
        rows = np.zeros_like(self._packing.positions)
        for number, places in enumerate(self._packing.places if len(table) > 1 else ()):
            rows[places] = number
        return tokens_at(table.flatten(0, -2), rows * self.end + self._packing.positions)

    def queries(self, layer: int, x: Tensor) -> Tensor:
        return self._packing.only_wanted(x) if layer == self._last else x

    def attend(
        self,
        layer: int,
        qkv: tuple[Tensor, Tensor, Tensor],
        scale: float | None,
        dropout: float,
        window: int | None = None,
    ) -> Tensor:
        spans = self._spans(window, layer == self._last)
        return join_heads(packed_attention(*qkv, spans, dropout, scale))


class ExportedPass(CausalPass):
    """One for an ONNX graph, in which the lengths vary and the cache is inputs and outputs."""

    def __init__(
        self,
        length: int,
        padding: Tensor | None,
        past: Sequence[Tensor] = (),
        places: Tensor | None = None,
    ) -> None:
        """`past` has each layer's keys and values. `places` (rows, all tokens) has positions."""
        self.start = past[0].size(2) if past else 0
        self.end = self.start + length
        self._padding, self._past, self._places = padding, past, places
        self.present: list[Tensor] = []

    def places(self) -> Tensor:
        own = super().places()
        return own[None] if self._places is None else self._places[:, own]

    def angles(self, rope: Rope, dtype: DType) -> tuple[Tensor, Tensor]:
        return computed_angles(rope, self.places(), dtype)

    def attend(
        self,
        layer: int,
        qkv: tuple[Tensor, Tensor, Tensor],
        scale: float | None,
        dropout: float,
        window: int | None = None,
    ) -> Tensor:
        q, k, v = qkv
        if self._past:
            k, v = cat([self._past[2 * layer], k], 2), cat([self._past[2 * layer + 1], v], 2)
        self.present += k, v
        attended = F.scaled_dot_product_attention(
            q, k, v, self._mask(window), dropout, scale=scale, enable_gqa=True
        )
        return join_heads(attended)


class CausalBackbone(Backbone):
    _ties_output: bool  # whether a language model's output layer is its embedding
    _depth: int  # its layers
    _is_causal = True

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | Packing | None = None,
        cache: KeyValueCache | None = None,
        lengths: tuple[int, ...] = (),
    ) -> Tensor:
        """The tokens follow those in `cache`. For `lengths`, see `CausalPass`."""
        if isinstance(attention_mask, Packing):
            return self._states(input_ids, PackedPass(attention_mask, self._depth))
        padding = self._padding_mask(input_ids, attention_mask)
        if is_in_onnx_export():
            return self._states(input_ids, ExportedPass(input_ids.size(1), padding))
        positions = CausalPass(input_ids.size(1), padding, cache, lengths)
        hidden = self._states(input_ids, positions)
        if cache:
            cache.length = positions.end
        return hidden

    def _states(self, input_ids: Tensor, positions: CausalPass) -> Tensor:
        raise NotImplementedError
