"""Running a language model a token at a time, for several texts at once.

A prompt is read alone, and its keys and values then move into a row of a shared cache. A step gives
every row one more token. Only the values of its inputs change, so it is recorded once and replayed.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dtypes import DType
from zgrad.backends.recording import on_host
from zgrad.backends.storage import Array, adopt
from zgrad.compiler.replayed import Replayed
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor, wrap
from zgrad.models.families.causal import CausalBackbone, CausalPass, KeyValueCache
from zgrad.models.families.layers import join_heads
from zgrad.models.families.rotary import Rope, next_angles
from zgrad.models.heads.causal_lm import CausalLm
from zgrad.ops.tensor.creation import tensor

Cache = dict[tuple[int, str], Tensor]  # by layer and role, each (rows, heads, room, width)


class StepPass(CausalPass):
    """One over a single token of each row, which has a position of its own."""

    def __init__(self, positions: Tensor, cache: Cache, room: int) -> None:
        self._positions, self._rows, self.end = positions, cache, room

    def places(self) -> Tensor:
        return self._positions[:, None]

    def angles(self, rope: Rope, dtype: DType) -> tuple[Tensor, Tensor]:
        both = wrap(on_host(next_angles, rope, self._positions._array)).to(dtype)
        return both[0], both[1]

    def attend(
        self,
        layer: int,
        qkv: tuple[Tensor, Tensor, Tensor],
        scale: float | None,
        dropout: float,
        window: int | None = None,
    ) -> Tensor:
        if dropout:
            raise RuntimeError("a model must be in eval mode to generate")
        keys, values = (self._rows[layer, role]._array for role in ("key", "value"))
        q, k, v = (x.float()._array for x in qkv)
        scale = q.shape[-1] ** -0.5 if scale is None else scale
        heads = kernels.cached_attention_(
            keys, values, q, k, v, self._positions._array, scale, window or self.end
        )
        return join_heads(wrap(heads).to(qkv[2].dtype))


class Decoding:
    """The cache of some `rows` of text, each with `room` for so many tokens."""

    def __init__(self, model: CausalLm, rows: int) -> None:
        self._model, self.rows, self.room = model, rows, 0
        self._cache: Cache = {}
        self._replayed = Replayed()

    def resize(self, kept: Sequence[int], room: int) -> None:
        """Keep only these rows, in this order, and give them no less room than they had."""
        for name, old in self._cache.items():
            new = self._cache[name] = old.new_empty(len(kept), old.size(1), room, old.size(3))
            for row, source in enumerate(kept):
                new[row, :, : self.room] = old[source]
        self.rows, self.room, self._replayed = len(kept), room, Replayed()

    def read(self, row: int, tokens: Sequence[int]) -> Array:
        """Start a row anew. Gives the logits (vocabulary) of what follows its tokens."""
        own = KeyValueCache()
        hidden = self._model._hidden_states(tensor([tokens]), cache=own)
        for name, found in own.buffers.items():
            if name not in self._cache:  # in float32, which the step's attention reads in place
                shape = self.rows, found.size(1), self.room, found.size(3)
                self._cache[name] = found[:, :, :0].float().new_empty(shape)
            self._cache[name][row, :, : own.length] = found[0, :, : own.length]
        return values_of(self._model.lm_head(hidden[0, -1]).float())

    def step(self, tokens: Sequence[int], positions: Sequence[int]) -> Array:
        """Put a token into each row. Gives the logits (rows, vocabulary) of what follows."""
        inputs = (wrap(adopt(np.array(each, np.int64))) for each in (tokens, positions))
        return values_of(self._replayed(self._logits, *inputs))

    def _logits(self, tokens: Tensor, positions: Tensor) -> Tensor:
        step = StepPass(positions, self._cache, self.room)
        hidden = cast(CausalBackbone, self._model._backbone)._states(tokens[:, None], step)
        logits: Tensor = self._model.lm_head(hidden[:, 0])
        return logits.float()
