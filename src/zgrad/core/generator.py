"""Random number generators. The whole state is a seed and a count of the draws made."""

import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zgrad.backends.context import context
from zgrad.backends.dtypes import uint8
from zgrad.backends.kernels.random import split_mix_one
from zgrad.backends.locks import fork_safe_lock
from zgrad.backends.recording import give_up, on_host
from zgrad.backends.storage import Array, adopt
from zgrad.core.interop import values_of
from zgrad.core.tensor import Tensor, check_device, describe, device, wrap

Key = int | Array  # a 0-d array while a step is recorded, which each replay fills anew

_STATE_VERSION = 1
_MOVES_GENERATOR = "seeds a random number generator, or saves or restores its state"
_lock = fork_safe_lock()


@dataclass
class _Stream:
    seed: int = 0
    draws: int = 0

    def key(self, draw: int) -> int:
        # Mixing the seed first keeps the streams of neighbouring seeds unrelated.
        return int(split_mix_one(split_mix_one(self.seed, 0), draw))


class Generator:
    """A stream of random numbers that depends on neither the ISA nor the thread count."""

    def __init__(self, device: str | device = "cpu") -> None:
        check_device(device)
        give_up(_MOVES_GENERATOR)
        self._shared = _Stream()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_shared": replace(self._stream)}

    @property
    def _stream(self) -> _Stream:
        return (self is default_generator and _keys.private) or self._shared

    def _move_to(self, seed: int, draws: int) -> None:
        with _lock:
            self._stream.seed, self._stream.draws = seed, draws

    def manual_seed(self, seed: int) -> "Generator":
        """Start the stream of `seed`, taken modulo 2 ** 64, and return this generator."""
        give_up(_MOVES_GENERATOR)
        self._move_to(operator.index(seed) % 2**64, 0)
        return self

    def seed(self) -> int:
        """Take a seed from the operating system, and return it."""
        return self.manual_seed(int.from_bytes(os.urandom(8), "little")).initial_seed()

    def initial_seed(self) -> int:
        """The seed of the present stream."""
        give_up(_MOVES_GENERATOR)
        return self._stream.seed

    def get_state(self) -> Tensor:
        """The state as bytes, which are the same on every host."""
        give_up(_MOVES_GENERATOR)
        words = np.array([_STATE_VERSION, self._stream.seed, self._stream.draws], "<u8")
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
        self._move_to(*words[1:])
        return self

    def _next_key(self) -> Key:
        """64 bits from which one op derives all its random numbers."""
        return _keys.source(self)

    def _draw(self) -> Key:
        if context.recorder is not None:
            return on_host(lambda: adopt(np.array(self._draw(), np.uint64)))
        stream = self._stream
        with _lock:
            stream.draws += 1
            key = stream.key(stream.draws - 1)
        if _keys.listener is not None:
            _keys.listener.append(key)
        return key

    def _child_seeds(self) -> Iterator[int]:
        """Of streams unrelated to this one. They change with each draw, and take none."""
        parent = _Stream(self._stream.key(self._stream.draws))
        return map(parent.key, itertools.count())

    def _sample(self, draw: Callable[..., Any], *given: Tensor) -> Array:
        """What `draw` makes of a NumPy generator and the `given` values, in a fixed shape."""

        def run(key: Key, *arrays: Array) -> Array:
            values = (values_of(wrap(array)) for array in arrays)
            return adopt(np.asarray(draw(np.random.default_rng(int(key)), *values)))

        return on_host(run, self._next_key(), *(tensor._array for tensor in given))


default_generator = Generator()

KeySource = Callable[[Generator], Key]


class _Keys(threading.local):
    def __init__(self) -> None:
        self.source: KeySource = Generator._draw
        self.listener: list[Key] | None = None
        self.private: _Stream | None = None  # in place of the default generator's


_keys = _Keys()
default_generator.seed()


@contextmanager
def private_default(seed: int | None = None) -> Iterator[_Stream]:
    """In the block, the default generator is this thread's own: that of `seed`, or else a copy."""
    stream = replace(default_generator._stream) if seed is None else _Stream(seed)
    outer, _keys.private = _keys.private, stream
    try:
        yield stream
    finally:
        _keys.private = outer


@contextmanager
def _keys_from(source: KeySource) -> Iterator[None]:
    outer, _keys.source = _keys.source, source
    try:
        yield
    finally:
        _keys.source = outer


def are_draws_logged() -> bool:
    return _keys.source is not Generator._draw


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
    def listening(self) -> Iterator[None]:
        """Like `recording`, for a compiled call: its replay asks the generators directly."""
        outer, _keys.listener = _keys.listener, self._keys
        try:
            yield
        finally:
            _keys.listener = outer

    @contextmanager
    def replaying(self) -> Iterator[None]:
        keys = iter(self._keys)

        def draw(_: Generator) -> Key:
            if (key := next(keys, None)) is None:
                raise RuntimeError("a repeated computation drew more random numbers than at first")
            return key

        with private_default(), _keys_from(draw):  # the block may seed it again
            yield


def manual_seed(seed: int) -> Generator:
    """Seed the default generator, so that the random numbers after it can be repeated.

    A seed gives the same numbers on any instruction set and any number of threads. They are not the
    numbers that PyTorch draws from that seed.

    Args:
        seed: An integer.

    Returns:
        The default generator.

    Example:
        >>> _ = zgrad.manual_seed(7)
        >>> first = zgrad.rand(3)
        >>> _ = zgrad.manual_seed(7)
        >>> zgrad.equal(zgrad.rand(3), first)
        True
    """
    return default_generator.manual_seed(seed)


seed = default_generator.seed
initial_seed = default_generator.initial_seed
get_rng_state = default_generator.get_state
set_rng_state = default_generator.set_state
