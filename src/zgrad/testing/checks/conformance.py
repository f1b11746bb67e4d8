"""Compares a backend's kernel with the reference, and counts how such checks went."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dtypes, kernels
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.nnpa.problems import Declined
from zgrad.backends.storage import Array, byte_offset, restride, storage_of

# Of a result's largest element, or of 1 if that is smaller: about 80 float32 roundings.
FLOAT32_TOLERANCE = 1e-5


class Mismatch(AssertionError):
    """A result is not what it should be."""


class Verdict(NamedTuple):
    passed: int
    declined: int
    failed: int
    note: str  # the first mismatch, or else each reason to decline


def tally(checks: Iterable[Callable[[], object]]) -> Verdict:
    """Run the checks. Each passes by returning, and fails by raising anything but Declined."""
    passed, reasons, faults = 0, [], []
    for check in checks:
        try:
            check()
            passed += 1
        except Declined as reason:
            reasons.append(str(reason))
        except Mismatch as fault:
            faults.append(str(fault))
        except Exception as error:  # one broken kernel must not hide the others' results
            faults.append(repr(error))
    note = faults[0] if faults else "; ".join(sorted(set(reasons)))
    return Verdict(passed, len(reasons), len(faults), note)


def check_kernel(
    kernel: AnyKernel,
    run: Callable[..., Any],
    args: Sequence[Any],
    tolerance: float = FLOAT32_TOLERANCE,
) -> None:
    """Raise Mismatch unless `run(*args)` gives what the reference gives in float64.

    It must also leave alone all of its operands' memory but the elements that it is meant to write.
    """
    precise = [precise_copy(arg, exact=kernel.converts) for arg in args]
    with np.errstate(all="ignore"):
        expected = listed(kernel.reference(*precise)) + precise[: kernel.writes]
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    before = [_bytes_outside(array, i < kernel.writes) for i, array in enumerate(arrays)]
    results = listed(run(*args))

    def fail(fault: str) -> Mismatch:
        return Mismatch(f"{kernel.name}({', '.join(map(_summary, args))}): {fault}")

    for i, array in enumerate(arrays):
        if _bytes_outside(array, i < kernel.writes) != before[i]:
            raise fail(f"it wrote to memory of array {i} that it should not have")
        if any(x is not None and storage_of(x) is storage_of(array) for x in results):
            raise fail(f"a result shares memory with array {i}")
    for i, pair in enumerate(zip([*results, *args[: kernel.writes]], expected, strict=True)):
        if fault := difference(*pair, 0 if kernel.converts else tolerance):
            raise fail(f"result {i} {fault}")


def listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [] if results is None else [results]


def precise_copy(arg: Any, exact: bool = False) -> Any:
    if not isinstance(arg, np.ndarray):
        return arg
    is_float = dtypes.BY_NUMPY[arg.dtype].is_floating_point
    copy = np.empty(arg.shape, np.float64 if is_float and not exact else arg.dtype)
    kernels.copy.reference(copy, arg)
    return copy


def _bytes_outside(array: Array, blank_elements: bool) -> bytes:
    """All the memory around `array` and, unless they are blanked, its own elements."""
    items = storage_of(array).nbytes // array.itemsize
    memory = restride(array, (items,), (array.itemsize,), -byte_offset(array)).copy()
    if blank_elements and array.size:
        own = np.ndarray(
            array.shape, array.dtype, memory.view(np.uint8).data, byte_offset(array), array.strides
        )
        own[...] = np.zeros((), array.dtype)
    return memory.tobytes()


def difference(actual: Array | None, expected: Any, tolerance: float) -> str | None:
    if actual is None or expected is None:
        return None if actual is expected else "should be None only if it is unwanted"
    actual, expected = precise_copy(actual), precise_copy(np.asarray(expected))
    if actual.shape != expected.shape:
        return f"has shape {actual.shape}, not {expected.shape}"
    scale = np.abs(expected[np.isfinite(expected)] * 1.0).max(initial=1)
    wrong = ~np.isclose(actual, expected, 0, tolerance * scale, equal_nan=True)
    if not wrong.any():
        return None
    position = tuple(int(i) for i in np.argwhere(wrong)[0])
    return f"is {actual[position]} at {list(position)}, not {expected[position]}"


def _summary(arg: Any) -> str:
    if not isinstance(arg, np.ndarray):
        return repr(arg)
    steps = [stride // arg.itemsize for stride in arg.strides]
    return f"{dtypes.BY_NUMPY[arg.dtype]._name}{list(arg.shape)} strides {steps}"
