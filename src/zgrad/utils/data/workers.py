"""Fetching batches ahead in threads, with random numbers that do not depend on their timing.

Each batch has a stream of its own in place of zgrad's default generator. No other generator can be
divided among threads, so where one is in use, batches are fetched in turn.
"""

import gc
import itertools
import pickle
import random
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from zgrad.core.generator import Generator, default_generator, private_default

_STATES: dict[type, Callable[[Any], object]] = {
    Generator: lambda generator: generator.get_state().tolist(),
    random.Random: random.Random.getstate,
    np.random.BitGenerator: lambda bits: pickle.dumps(bits.state),
}


class _Job(NamedTuple):
    seed: int
    request: Any


class _Fetched(NamedTuple):
    batch: Any
    used_seed: bool
    met_globals: bool  # whether `random` or `numpy.random` was drawn from meanwhile


class Workers:
    """One pass over some requests. The batches' seeds follow from `generator`'s present state."""

    def __init__(self, fetch: Callable[[Any], Any], count: int, generator: Generator) -> None:
        self._fetch, self._count, self._generator = fetch, count, generator
        self._pool = ThreadPoolExecutor(count)

    def initialize(self, start: Callable[[int], object]) -> None:
        for number, seed in zip(range(self._count), self._generator._child_seeds(), strict=False):
            with _seeded_globals(seed), private_default(seed):
                start(number)

    def batches(self, requests: Iterable[Any]) -> Iterator[Any]:
        try:
            for fetched in self._in_order(map(_Job, self._generator._child_seeds(), requests)):
                # The next pass needs new seeds. Otherwise workers leave the generator as it is.
                if fetched.used_seed:
                    self._generator._draw()
                yield fetched.batch
        finally:
            self._pool.shutdown(cancel_futures=True)

    def _in_order(self, jobs: Iterator[_Job]) -> Iterator[_Fetched]:
        if (job := next(jobs, None)) is None:
            return
        others_have_moved = _watch_generators()
        first = self._alone(job)
        shares = first.met_globals or others_have_moved()
        yield first
        for number, job in enumerate(jobs if shares else (yield from self._together(jobs))):
            if not number:
                warnings.warn(
                    "DataLoader: threads would draw in no fixed order from any generator but"
                    " zgrad's default one, and another is in use, so batches are fetched in turn",
                    stacklevel=3,
                )
            yield self._alone(job)

    def _together(self, jobs: Iterator[_Job]) -> Any:
        """Yields batches until one may have drawn from a global generator. Returns the rest."""
        pending: deque[tuple[_Job, Future[_Fetched]]] = deque()
        while True:
            for job in itertools.islice(jobs, 2 * self._count + 1 - len(pending)):
                pending.append((job, self._pool.submit(self._work, job)))
            if not pending or (fetched := pending[0][1].result()).met_globals:
                wait([future for _, future in pending if not future.cancel()])
                return itertools.chain((job for job, _ in pending), jobs)
            pending.popleft()
            yield fetched

    def _alone(self, job: _Job) -> _Fetched:
        with _seeded_globals(job.seed):
            fetched = self._pool.submit(self._work, job).result()
        return fetched._replace(used_seed=fetched.used_seed or fetched.met_globals)

    def _work(self, job: _Job) -> _Fetched:
        before = _global_states()
        with private_default(job.seed) as stream:
            batch = self._fetch(job.request)
        return _Fetched(batch, stream.draws > 0, _global_states() != before)


def _global_states() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """As in one of PyTorch's workers. The caller's own streams go on afterwards."""
    pythons, numpys = random.getstate(), np.random.get_state(legacy=False)
    random.seed(seed)
    np.random.seed(np.random.SeedSequence(seed).generate_state(1).item())
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_state(numpys)


def _watch_generators() -> Callable[[], bool]:
    """Tells whether any has been drawn from since. A dataset may reach one by any path."""
    kinds = tuple(_STATES)
    found = [
        x for x in gc.get_objects() if issubclass(type(x), kinds) and x is not default_generator
    ]

    def states() -> list[object]:
        return [read(x) for x in found for kind, read in _STATES.items() if isinstance(x, kind)]

    before = states()
    return lambda: states() != before
