"""Checking and timing a backend's kernels on this machine."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dispatch
from zgrad.backends.context import in_phase
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.nnpa import modes
from zgrad.backends.nnpa.accelerator import Accelerator
from zgrad.backends.nnpa.calibration import best_seconds
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined, LibraryWarning, RangeWarning
from zgrad.backends.simd import settings
from zgrad.backends.simd.backend import SimdBackend
from zgrad.backends.storage import find_storage, settle
from zgrad.testing.conformance import FLOAT32_TOLERANCE, Mismatch, check_kernel, listed
from zgrad.testing.draws import Draws
from zgrad.testing.kernel_samples import SAMPLERS
from zgrad.testing.kernel_workloads import workload

# Of a result's largest element. For elementwise ops this is the 8 steps of DLFLOAT16 that IBM's own
# tests allow. How the device sums a product is not documented, so that gets onnx-mlir's 5%.
DLFLOAT16_TOLERANCE, DLFLOAT16_MATMUL_TOLERANCE = 8 * 2.0**-9, 0.05


@dataclass
class Target:
    """One ISA's build of the native kernels or, given a device, the NNPA."""

    name: str
    device: Device | None = None

    @property
    def label(self) -> str:
        if self.device is None:
            return self.name
        library = self.device.library
        return f"nnpa {library.generation}{' (simulated)' if library.is_simulator else ''}"

    def kernels(self) -> list[AnyKernel]:
        sampled = [dispatch.registry[name] for name in SAMPLERS]
        return sampled if self.device is None else list(filter(self._accelerator().knows, sampled))

    def tolerance(self, kernel: AnyKernel) -> float:
        if self.device is None:
            return FLOAT32_TOLERANCE
        return DLFLOAT16_MATMUL_TOLERANCE if kernel.category == "matmul" else DLFLOAT16_TOLERANCE

    @contextmanager
    def runner(self, kernel: AnyKernel) -> Iterator[Callable[..., Any]]:
        """A function that runs the kernel on this target alone, or raises Declined."""
        isa = settings.get_isa()
        settings.set_isa(isa if self.device else self.name)
        try:
            with (
                warnings.catch_warnings(),
                modes.offload("off"),
                in_phase("backward" if kernel.name == "grad_matmul" else "forward"),
            ):
                for reported_as_mismatch in (RangeWarning, LibraryWarning):
                    warnings.simplefilter("ignore", reported_as_mismatch)
                yield self._device_runner(kernel) if self.device else _native_runner(kernel)
        finally:
            settings.set_isa(isa)

    def _accelerator(self) -> Accelerator:
        assert self.device is not None
        return Accelerator(self.device, None, backward=True)

    def _device_runner(self, kernel: AnyKernel) -> Callable[..., Any]:
        accelerator = self._accelerator()
        counts = accelerator.counts

        def run(*args: Any) -> Any:
            faults = counts.reruns + counts.failures
            outcome = accelerator.attempt(kernel, args)
            for result in listed(outcome):
                if isinstance(result, np.ndarray):
                    settle(result)
            if counts.reruns + counts.failures > faults:  # no sample leaves DLFLOAT16's range
                raise Mismatch(
                    f"{kernel.name}: {outcome if isinstance(outcome, str) else 'unstick failed'}"
                )
            if isinstance(outcome, str):
                raise Declined(outcome.removeprefix("nnpa: "))
            return outcome

        return run


def _native_runner(kernel: AnyKernel) -> Callable[..., Any]:
    placements: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def run(*args: Any) -> Any:
        key = tuple(getattr(arg, "dtype", None) for arg in args)
        if key not in placements:
            placements[key] = kernel.place(args, [SimdBackend()]).run
        return placements[key](*args)

    return run


def targets_named(backend: str | None) -> list[Target]:
    """By default: every ISA that the CPU has, and the NNPA if the environment turns it on."""
    isas = [Target(isa) for isa in settings.available_isas()]
    if backend is None:
        return isas + (targets_named("nnpa") if modes.describe()["enabled"] else [])
    if backend == "simd":
        return isas
    if backend == "nnpa" or backend in modes.SIMULATORS:
        return [
            Target(backend, modes.device_for(modes.default_mode if backend == "nnpa" else backend))
        ]
    if chosen := [target for target in isas if target.name == backend]:
        return chosen
    names = ", ".join(["simd", *settings.available_isas(), "nnpa", *modes.SIMULATORS])
    raise ValueError(f"the backends on this machine are {names}; got {backend!r}")


class Verdict(NamedTuple):
    passed: int
    declined: int
    failed: int
    note: str  # the first mismatch or, if nothing passed, the usual reason to decline


def check(target: Target, kernel: AnyKernel, samples: int) -> Verdict:
    reasons, faults = [], []
    with target.runner(kernel) as run:
        for seed in range(samples):
            try:
                args = SAMPLERS[kernel.name](Draws.seeded(kernel.name, seed))
                check_kernel(kernel, run, args, target.tolerance(kernel))
            except Declined as reason:
                reasons.append(str(reason))
            except Mismatch as fault:
                faults.append(str(fault))
    passed = samples - len(reasons) - len(faults)
    note = faults[0] if faults else "" if passed else max(reasons, key=reasons.count)
    return Verdict(passed, len(reasons), len(faults), note)


class Speed(NamedTuple):
    seconds: float
    rate: float
    unit: str


def measure(target: Target, kernel: AnyKernel, size: int) -> Speed:
    """On the NNPA, this includes converting the operands and the results. It may raise Declined."""
    args = workload(kernel, size)
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    with target.runner(kernel) as run:

        def from_the_host() -> Any:
            for storage in filter(None, map(find_storage, arrays)):
                storage.copies = None
            return run(*args)

        results = [result for result in listed(from_the_host()) if result is not None]
        seconds = best_seconds(from_the_host)
    if kernel.category == "matmul" or kernel.name.startswith("attention"):
        return Speed(seconds, kernel.flops(*args) / seconds / 1e9, "GFLOP/s")
    return Speed(seconds, sum(array.nbytes for array in arrays + results) / seconds / 1e9, "GB/s")
