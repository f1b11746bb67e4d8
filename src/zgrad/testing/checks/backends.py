"""Checking and timing a backend's kernels on this machine."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from zgrad.backends import dispatch
from zgrad.backends.context import context, in_phase
from zgrad.backends.dispatch import AnyKernel, Backend
from zgrad.backends.nnpa import modes
from zgrad.backends.nnpa.accelerator import Accelerator
from zgrad.backends.nnpa.calibration import best_seconds
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.problems import Declined, LibraryWarning, RangeWarning
from zgrad.backends.reference import ReferenceBackend
from zgrad.backends.simd import settings
from zgrad.backends.simd.backend import SimdBackend
from zgrad.backends.storage import find_storage, settle
from zgrad.testing.checks import conformance
from zgrad.testing.checks.reference import ReferenceChecks, drawn_samples
from zgrad.testing.kernels.samplers import SAMPLERS
from zgrad.testing.kernels.workloads import workload

# Of a result's largest element. For elementwise ops this is the 8 steps of DLFLOAT16 that IBM's own
# tests allow. How the device sums a product is not documented, so that gets onnx-mlir's 5%.
DLFLOAT16_TOLERANCE, DLFLOAT16_MATMUL_TOLERANCE = 8 * 2.0**-9, 0.05
_PRODUCTS = ("matmul", "convolution")
_OF_BACKWARD = ("grad_matmul", "attention_backward")


def _multiplies(kernel: AnyKernel) -> bool:
    return kernel.category in _PRODUCTS or kernel.name.startswith("attention")


@dataclass
class Target:
    """The reference, one ISA's build of the native kernels or, given a device, the NNPA."""

    name: str
    device: Device | None = None

    @property
    def label(self) -> str:
        if self.device is None:
            return self.name
        library = self.device.library
        return f"nnpa {library.generation}{' (simulated)' if library.is_simulator else ''}"

    @property
    def is_reference(self) -> bool:
        return self.name == ReferenceBackend.name

    @property
    def cpu_backend(self) -> Backend:
        return ReferenceBackend() if self.is_reference else SimdBackend()

    @cached_property
    def reference_checks(self) -> ReferenceChecks:
        return ReferenceChecks()

    def kernels(self) -> list[AnyKernel]:
        """Those that it implements."""
        if self.is_reference:
            return list(dispatch.registry.values())
        sampled = [dispatch.registry[name] for name in SAMPLERS]
        return sampled if self.device is None else list(filter(self._accelerator().knows, sampled))

    def tolerance(self, kernel: AnyKernel) -> float:
        if self.device is None:
            return conformance.FLOAT32_TOLERANCE
        return DLFLOAT16_MATMUL_TOLERANCE if _multiplies(kernel) else DLFLOAT16_TOLERANCE

    @contextmanager
    def _selected(self) -> Iterator[None]:
        isa = settings.get_isa()
        settings.set_isa(isa if self.device or self.is_reference else self.name)
        try:
            with warnings.catch_warnings(), modes.offload("off"):
                for seen_in_the_results in (RangeWarning, LibraryWarning):
                    warnings.simplefilter("ignore", seen_in_the_results)
                yield
        finally:
            settings.set_isa(isa)

    @contextmanager
    def runner(self, kernel: AnyKernel) -> Iterator[Callable[..., Any]]:
        """A function that runs the kernel on this target alone, or raises Declined."""
        with self._selected(), in_phase("backward" if kernel.name in _OF_BACKWARD else "forward"):
            if self.device:
                yield self._device_runner(kernel)
            else:
                yield _cpu_runner(kernel, self.cpu_backend)

    @contextmanager
    def preferred(self) -> Iterator[str]:
        """Give this target every kernel that it accepts. Yields its name in a profile."""
        with self._selected():
            if self.device:
                context.accelerator = self._accelerator()  # until offload's block ends
            yield "nnpa" if self.device else self.cpu_backend.name

    def _accelerator(self) -> Accelerator:
        assert self.device is not None
        return Accelerator(self.device, None, backward=True)

    def _device_runner(self, kernel: AnyKernel) -> Callable[..., Any]:
        accelerator = self._accelerator()
        counts = accelerator.counts

        def run(*args: Any) -> Any:
            faults = counts.reruns + counts.failures
            outcome = accelerator.attempt(kernel, args)
            for result in conformance.listed(outcome):
                if isinstance(result, np.ndarray):
                    settle(result)
            if counts.reruns + counts.failures > faults:  # no sample leaves DLFLOAT16's range
                fault = outcome if isinstance(outcome, str) else "unstick failed"
                raise conformance.Mismatch(f"{kernel.name}: {fault}")
            if isinstance(outcome, str):
                raise Declined(outcome.removeprefix("nnpa: "))
            return outcome

        return run


def placed(kernel: AnyKernel, args: Sequence[Any], backend: Backend) -> Callable[..., Any]:
    """The function with which this backend alone would run a call. It may raise Declined."""
    try:
        return kernel.place(args, [backend]).run
    except NotImplementedError as refusal:
        raise Declined(str(refusal)) from None


def _cpu_runner(kernel: AnyKernel, backend: Backend) -> Callable[..., Any]:
    placements: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def run(*args: Any) -> Any:
        key = tuple(getattr(arg, "dtype", None) for arg in args)
        if key not in placements:
            placements[key] = placed(kernel, args, backend)
        return placements[key](*args)

    return run


def targets_named(backend: str | None) -> list[Target]:
    """By default: every ISA that the CPU has, and the NNPA if the environment turns it on."""
    isas = [Target(isa) for isa in settings.available_isas()]
    if backend is None:
        return isas + (targets_named("nnpa") if modes.describe()["enabled"] else [])
    if backend == "simd":
        return isas
    if backend == ReferenceBackend.name:
        return [Target(backend)]
    if backend == "nnpa" or backend in modes.SIMULATORS:
        mode = modes.default_mode if backend == "nnpa" else backend
        return [Target(backend, modes.device_for(mode))]
    if chosen := [target for target in isas if target.name == backend]:
        return chosen
    names = ", ".join(["simd", *settings.available_isas(), "reference", "nnpa", *modes.SIMULATORS])
    raise ValueError(f"the backends on this machine are {names}; got {backend!r}")


def check(target: Target, kernel: AnyKernel, samples: int) -> conformance.Verdict:
    """Compare a fast backend with the reference, or the reference with what it must satisfy."""
    if target.is_reference:
        return target.reference_checks.verdict(kernel, samples)
    with target.runner(kernel) as run:
        compare = partial(conformance.check_kernel, kernel, run, tolerance=target.tolerance(kernel))
        return conformance.tally(partial(compare, args) for args in drawn_samples(kernel, samples))


class Speed(NamedTuple):
    seconds: float
    rate: float
    unit: str


def measure(target: Target, kernel: AnyKernel, size: int) -> Speed:
    """On the NNPA, this includes converting the operands and the results. It may raise Declined."""
    if kernel.name not in SAMPLERS:
        raise Declined("only kernels with a fast version have a workload")
    args = workload(kernel, size)
    arrays = [arg for arg in args if isinstance(arg, np.ndarray)]
    with target.runner(kernel) as run:

        def from_the_host() -> Any:
            for storage in filter(None, map(find_storage, arrays)):
                storage.forget_copies()
            return run(*args)

        results = [result for result in conformance.listed(from_the_host()) if result is not None]
        seconds = best_seconds(from_the_host)
    if _multiplies(kernel):
        return Speed(seconds, kernel.flops(*args) / seconds / 1e9, "GFLOP/s")
    return Speed(seconds, sum(array.nbytes for array in arrays + results) / seconds / 1e9, "GB/s")
