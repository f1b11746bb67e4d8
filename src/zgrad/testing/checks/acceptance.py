"""Which calls a backend takes on, whether or not it then gets them right."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import kernels
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.dtypes import BY_NUMPY, DType
from zgrad.backends.storage import empty
from zgrad.testing.checks.backends import Target, placed
from zgrad.testing.checks.conformance import Mismatch, tally
from zgrad.testing.checks.reference import drawn_samples


class Acceptance(NamedTuple):
    accepted: int
    declined: int
    dtypes: str  # in which it accepts a sample
    note: str


def acceptance(target: Target, kernel: AnyKernel, count: int) -> Acceptance:
    """A sample of floats is also offered in each other floating-point and complex dtype."""
    samples = list(drawn_samples(kernel, count))
    samples = samples or target.reference_checks.traced_samples(kernel)[:count]
    with target.runner(kernel) as run:

        def offer(args: Sequence[Any]) -> None:
            with suppress(Mismatch):  # only the device must run a call to know if it takes it
                run(*args) if target.device else placed(kernel, args, target.cpu_backend)

        def takes(dtype: DType) -> bool:
            offers = filter(None, (_in_dtype(dtype, args) for args in samples))
            return any(tally([partial(offer, args)]).passed for args in offers)

        verdict = tally(partial(offer, args) for args in samples)
        taken = " ".join(dtype._name for dtype in BY_NUMPY.values() if takes(dtype))
    return Acceptance(verdict.passed, verdict.declined, taken, verdict.note)


def _in_dtype(dtype: DType, args: Sequence[Any]) -> Sequence[Any] | None:
    """The call with its floats converted to `dtype`, or None if it cannot be had in that dtype."""
    given = [BY_NUMPY[arg.dtype] if isinstance(arg, np.ndarray) else None for arg in args]
    floats = [position for position, own in enumerate(given) if own and own.is_floating_point]
    if not floats:
        return args if next(filter(None, given), None) is dtype else None
    if not dtype._has_gradients:
        return None
    converted = list(args)
    for position in floats:
        converted[position] = empty(args[position].shape, dtype._numpy)
        kernels.copy.reference(converted[position], args[position])
    return converted
