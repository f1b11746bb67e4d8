"""Checking the reference kernels, which have no other backend to be compared with.

The ops' records are traced to see which kernels each call runs. A kernel then answers for those
calls' finite differences and definitions. Finite differences cannot see an added constant, and say
nothing of a comparison or a rounding, so many kernels also have a definition in plain Python.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.reference import ReferenceBackend
from zgrad.testing.checks import calls
from zgrad.testing.checks.conformance import Mismatch, Verdict, listed, precise_copy, tally
from zgrad.testing.kernels.definitions import DEFINITIONS, flat_list
from zgrad.testing.kernels.draws import Draws
from zgrad.testing.kernels.samplers import SAMPLERS
from zgrad.testing.ops import OPS
from zgrad.testing.ops.records import Call, Op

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
            calls.outcome(op, call, "float64", 1)
        return _TracedCall(op, call, self.seen)


class _TracedCall:
    def __init__(self, op: Op, call: Call, arguments: dict[str, Arguments]) -> None:
        self.op, self.call, self.arguments = op, call, arguments

    @functools.cached_property
    def checks(self) -> list[Callable[[Op, Call], None]]:
        checks: list[Callable[[Op, Call], None]] = []
        if self.op.definition and self.call in self.op.samples:
            checks.append(calls.check_definition)
        with suppress(Mismatch):
            if not calls.is_differentiable(self.op, self.call):
                return checks
        return [*checks, calls.check_gradients]

    def check(self) -> None:
        for check in self.checks:
            check(self.op, self.call)


class ReferenceChecks:
    def __init__(self) -> None:
        self._users: defaultdict[str, list[_TracedCall]] = defaultdict(list)
        tracer = _Tracer()
        with calls.on_the_reference(tracer):
            traces = [tracer.trace(op, call) for op in OPS for call in calls.calls(op)]
        for traced in traces:
            for name in traced.arguments:
                self._users[name].append(traced)

    def verdict(self, kernel: AnyKernel, samples: int) -> Verdict:
        with calls.on_the_reference():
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


def check_against_definition(kernel: AnyKernel, args: Sequence[Any]) -> None:
    """Raise Mismatch unless the reference agrees: exactly, or for floats to 12 digits."""
    args = [precise_copy(arg, exact=kernel.converts) for arg in args]
    expected = DEFINITIONS[kernel.name](*args)
    with np.errstate(all="ignore"):
        results = [*listed(kernel.reference(*args)), *args[: kernel.writes]]
    actual = [element for result in results if result is not None for element in flat_list(result)]
    if len(actual) != len(expected):
        raise Mismatch(f"{kernel.name}: gives {len(actual)} elements, not {len(expected)}")
    dtype = np.asarray(results[0]).dtype
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if wanted is None:
            agree = dtype.kind != "f" or not math.isfinite(got)
        elif dtype.kind == "b":
            agree = got == bool(wanted)
        elif dtype.kind in "iu":
            agree = (got - wanted) % 256**dtype.itemsize == 0
        else:
            both_nan = got != got and wanted != wanted
            agree = both_nan or math.isclose(got, wanted, rel_tol=1e-12, abs_tol=1e-12)
        if not agree:
            raise Mismatch(f"{kernel.name}: element {position} is {got}, not {wanted}")
