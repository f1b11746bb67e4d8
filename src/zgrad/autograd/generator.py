"""Random number generators. The whole state is a seed and a count of the draws made."""

import operator
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from zgrad.autograd.tensor import Tensor, describe, device, wrap
from zgrad.backends.context import context
from zgrad.backends.dtypes import uint8
from zgrad.backends.recording import give_up, on_host
from zgrad.backends.reference.dropout import split_mix_one
from zgrad.backends.storage import Array, adopt

Key = int | Array  # a 0-d array while a step is recorded, which each replay fills anew

_STATE_VERSION = 1
_MOVES_GENERATOR = "seeds a random number generator, or saves or restores its state"
_lock = threading.Lock()
_check_device = device


class Generator:
    """A stream of random numbers that depends on neither the ISA nor the thread count."""

    def __init__(self, device: str | device = "cpu") -> None:
        _check_device(device)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> "Generator":
        """Start the stream of `seed`, taken modulo 2 ** 64, and return this generator."""
        give_up(_MOVES_GENERATOR)
        self._seed, self._draws = operator.index(seed) % 2**64, 0
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little"))._seed

    def initial_seed(self) -> int:
        """The seed of the present stream."""
        return self._seed

    def get_state(self) -> Tensor:
        """The state as bytes, which are the same on every host."""
        give_up(_MOVES_GENERATOR)
        words = np.array([_STATE_VERSION, self._seed, self._draws], "<u8")
        return wrap(adopt(words.view(np.uint8)))

    def set_state(self, new_state: Tensor) -> "Generator":
        """Continue from the uint8 (24) tensor that `get_state` gave, and return this generator."""
        if not isinstance(new_state, Tensor):
            raise TypeError(f"set_state: expected a tensor, got {type(new_state).__name__}")
        give_up(_MOVES_GENERATOR)
        well_formed = new_state.dtype is uint8 and new_state.shape == (24,)
        words = np.frombuffer(new_state._array.tobytes(), "<u8").tolist() if well_formed else [0]
        if words[0] != _STATE_VERSION:
            raise RuntimeError(f"set_state: {describe(new_state)} is not a state from get_state()")
        _, self._seed, self._draws = words
        return self

    def _next_key(self) -> Key:
        """64 bits from which one op derives all its random numbers."""
        return _keys.source(self)

    def _draw(self) -> Key:
        if context.recorder is not None:
            return on_host(lambda: adopt(np.array(self._draw(), np.uint64)))
        with _lock:
            draw, self._draws = self._draws, self._draws + 1
        # Mixing the seed first keeps the streams of neighbouring seeds unrelated.
        return int(split_mix_one(split_mix_one(self._seed, 0), draw))

    def _sample(self, draw: Callable[[Any], Any]) -> Array:
        """The values that `draw` takes from a NumPy generator, whose shape must not vary."""
        return on_host(
            lambda key: adopt(np.asarray(draw(np.random.default_rng(int(key))))), self._next_key()
        )

    def _next_stream(self) -> Any:
        give_up("draws random numbers from a distribution that its tensors shape")
        return np.random.default_rng(int(self._next_key()))

    @contextmanager
    def _replayed(self) -> Iterator[None]:
        """Rewind after the block, so that the same numbers come again."""
        state = self._seed, self._draws
        try:
            yield
        finally:
            self._seed, self._draws = state


default_generator = Generator()
default_generator.seed()

KeySource = Callable[[Generator], Key]


class _Keys(threading.local):
    def __init__(self) -> None:
        self.source: KeySource = Generator._draw


_keys = _Keys()


@contextmanager
def _keys_from(source: KeySource) -> Iterator[None]:
    outer, _keys.source = _keys.source, source
    try:
        yield
    finally:
        _keys.source = outer


class DrawLog:
    """The keys that one thread drew in a block, to give the same random numbers a second time.

    Rewinding a generator would not do, since other threads may draw from it too.
    """

    def __init__(self) -> None:
        self._keys: list[Key] = []

    def recording(self) -> AbstractContextManager[None]:
        outer = _keys.source

        def draw(generator: Generator) -> Key:
            self._keys.append(outer(generator))
            return self._keys[-1]

        return _keys_from(draw)

    @contextmanager
    def replaying(self) -> Iterator[None]:
        keys, default = iter(self._keys), default_generator
        seed, draws = default._seed, default._draws

        def draw(_: Generator) -> Key:
            if (key := next(keys, None)) is None:
                raise RuntimeError("a repeated computation drew more random numbers than at first")
            return key

        try:
            with _keys_from(draw):
                yield
        finally:
            if default._seed != seed or default._draws < draws:  # the block seeded it
                default._seed, default._draws = seed, draws


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, and return it."""
    return default_generator.manual_seed(seed)


seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state
