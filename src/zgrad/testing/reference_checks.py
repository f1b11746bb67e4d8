"""Checking the reference kernels, which have no other backend to be compared with.

The ops' records are traced to see which kernels each call runs. A kernel then answers for those
calls' finite differences and definitions. Finite differences cannot see an added constant, and say
nothing of a comparison or a rounding, so many kernels also have a definition in plain Python.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.reference.backend import ReferenceBackend
from zgrad.testing import record_checks
from zgrad.testing.conformance import Mismatch, Verdict, precise_copy, tally
from zgrad.testing.draws import Draws
from zgrad.testing.kernel_definitions import DEFINITIONS, check_against_definition
from zgrad.testing.kernel_samples import SAMPLERS
from zgrad.testing.op_checks import OPS
from zgrad.testing.op_records import Call, Op

Arguments = Sequence[Any]
_DRAWS = 8  # few, since a definition loops in Python over arrays that are made for vector code


def drawn_samples(kernel: AnyKernel, count: int) -> Iterator[Arguments]:
    """The same arguments each time, or none if the kernel has no sampler."""
    seeds = range(count if kernel.name in SAMPLERS else 0)
    return (SAMPLERS[kernel.name](Draws.seeded(kernel.name, seed)) for seed in seeds)


class _Tracer(ReferenceBackend):
    """Keeps a copy of the arguments of each kernel's first call that has something to compute."""

    def __init__(self) -> None:
        self.seen: dict[str, Arguments] = {}

    def implementation(self, kernel: AnyKernel) -> Callable[..., Any]:
        run = super().implementation(kernel)

        def traced(*args: Any) -> Any:
            arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
            if kernel.name not in self.seen and all(array.size for array in arrays):
                self.seen[kernel.name] = [precise_copy(arg, exact=True) for arg in args]
            return run(*args)

        return traced

    def trace(self, op: Op, call: Call) -> "_TracedCall":
        self.seen = {}
        with suppress(Mismatch):  # the checks meet the same error, and report it
            record_checks.outcome(op, call, "float64", 1)
        return _TracedCall(op, call, self.seen)


class _TracedCall:
    def __init__(self, op: Op, call: Call, arguments: dict[str, Arguments]) -> None:
        self.op, self.call, self.arguments = op, call, arguments

    @functools.cached_property
    def checks(self) -> list[Callable[[Op, Call], None]]:
        checks: list[Callable[[Op, Call], None]] = []
        if self.op.definition and self.call in self.op.samples:
            checks.append(record_checks.check_definition)
        with suppress(Mismatch):
            if not record_checks.is_differentiable(self.op, self.call):
                return checks
        return [*checks, record_checks.check_gradients]

    def check(self) -> None:
        for check in self.checks:
            check(self.op, self.call)


class ReferenceChecks:
    def __init__(self) -> None:
        self._users: defaultdict[str, list[_TracedCall]] = defaultdict(list)
        tracer = _Tracer()
        with record_checks.on_the_reference(tracer):
            traces = [tracer.trace(op, call) for op in OPS for call in record_checks.calls(op)]
        for traced in traces:
            for name in traced.arguments:
                self._users[name].append(traced)

    def verdict(self, kernel: AnyKernel, samples: int) -> Verdict:
        with record_checks.on_the_reference():
            verdict = tally(itertools.islice(self._checks(kernel), samples))
        return verdict if any(verdict) else Verdict(0, 0, 0, "no check reaches it")

    def traced_samples(self, kernel: AnyKernel) -> list[Arguments]:
        """The arguments that the ops' records give the kernel."""
        return [user.arguments[kernel.name] for user in self._nearest_users(kernel)]

    def _nearest_users(self, kernel: AnyKernel) -> list[_TracedCall]:
        """The op of the same name first, and then the calls that run the fewest other kernels."""
        return sorted(
            self._users[kernel.name],
            key=lambda user: (not kernel.name.startswith(user.op.name), len(user.arguments)),
        )

    def _checks(self, kernel: AnyKernel) -> Iterator[Callable[[], None]]:
        in_ops = (user.check for user in self._nearest_users(kernel) if user.checks)
        alone = _definition_checks(kernel, self.traced_samples(kernel))
        return filter(None, itertools.chain.from_iterable(itertools.zip_longest(alone, in_ops)))


def _definition_checks(kernel: AnyKernel, traced: list[Arguments]) -> Iterator[Callable[[], None]]:
    if kernel.name not in DEFINITIONS:
        return
    for args in itertools.chain(drawn_samples(kernel, _DRAWS), traced):
        if not any(map(np.iscomplexobj, args)):
            yield functools.partial(check_against_definition, kernel, args)
