"""Decides whether a kernel call goes to the device, and runs it there."""

import warnings
from collections.abc import Hashable, Sequence
from time import perf_counter
from typing import Any, get_args

import numpy as np

from zgrad.backends import _native, dispatch, kernels
from zgrad.backends.context import Phase, context, report, report_conversions
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.nnpa import problems
from zgrad.backends.nnpa.arguments import Argument
from zgrad.backends.nnpa.builder import Plan, check_float
from zgrad.backends.nnpa.cost import Costs
from zgrad.backends.nnpa.counts import OffloadCounts
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.offloaded import Offloaded
from zgrad.backends.nnpa.plans import IN_BACKWARD, PLANNERS
from zgrad.backends.storage import settle, storage_of

_NOT_WORTH_IT = "the CPU is estimated to be faster"
_RERUN = "ran again on the CPU after infinity, NaN or overflow"
_MOST_PROBLEMS = 256  # that are remembered of one kernel
_BY_CHOICE, _OUT_OF_RANGE = 0, 1  # the causes of a `_native.Declined`; the third is a failure

_Verdicts = dict[Hashable, Offloaded | str]  # for each problem, its plans or why it has none


class Accelerator:
    def __init__(self, device: Device, costs: Costs | None, backward: bool) -> None:
        """Without `costs`, everything that can run on the device does."""
        self.device, self.library = device if backward else device.in_bands(), device.library
        self.costs, self.backward = costs, backward
        self.is_simulated = device.library.is_simulator
        self.counts = OffloadCounts()
        self.native_counts = self.counts._native
        self._has_warned = False
        settings = costs and costs.to_json(), backward
        self.settings: Hashable = self.library, *settings
        if settings not in device.remembered:
            device.remembered[settings] = self._tables(dict), self._tables(set)
        self._verdicts: dict[Phase, dict[AnyKernel, _Verdicts]] = device.remembered[settings][0]
        self.staying: dict[Phase, dict[AnyKernel, set[Hashable]]] = device.remembered[settings][1]

    def knows(self, kernel: AnyKernel) -> bool:
        return kernel.name in PLANNERS or kernel is kernels.linear_activation

    def splits(self, kernel: AnyKernel, args: Sequence[Any]) -> bool:
        return kernel is kernels.linear_activation and bool(self.plans(kernels.linear, args[:3]))

    def plans(self, kernel: AnyKernel, args: Sequence[Any]) -> Offloaded | None:
        verdict = self._verdict(kernel, args)
        return None if isinstance(verdict, str) else verdict

    def attempt(self, kernel: AnyKernel, args: Sequence[Any]) -> Any:
        """The kernel's result, or else a string that says why the CPU must compute it."""
        if kernel is kernels.linear_activation:
            return self._linear_activation(args)
        if isinstance(verdict := self._verdict(kernel, args), str):
            return f"nnpa: {verdict}"
        for array in args:
            if isinstance(array, np.ndarray) and storage_of(array).pending:
                settle(array)
        start = perf_counter()
        result = verdict.run(args, self.native_counts)
        seconds = perf_counter() - start - report_conversions()
        if isinstance(result, _native.Declined):
            return self.explain(kernel.name, result)
        for array in args[: kernel.writes]:
            storage_of(array).version += 1
        if context.observers:
            report(kernel.name, "nnpa", "", seconds, kernel.flops(*args))
        return result

    def explain(self, name: str, declined: _native.Declined) -> str:
        if declined.cause == _BY_CHOICE:
            return f"nnpa: {declined.reason}"
        if declined.cause != _OUT_OF_RANGE:
            failure = self.library.describe_failure(declined.reason, declined.status)
            return f"nnpa: {_warn_of_failure(name, failure)}"
        if not self._has_warned:
            self._has_warned = True
            message = f"NNPA: {name} {_RERUN}; further reruns are only counted"
            warnings.warn(message, problems.RangeWarning, stacklevel=3)
        return f"nnpa: {_RERUN}"

    def _linear_activation(self, args: Sequence[Any]) -> Any:
        """The activation is placed in its own right, and finds its operand on the device."""
        *operands, name = args
        if context.recorder is not None:
            product = kernels.linear(*operands)
        elif isinstance(product := self.attempt(kernels.linear, operands), str):
            # As a replay does, which cannot fuse the two.
            if not self.splits(kernels.linear_activation, args):
                return product
            product = kernels.linear._on_cpu(tuple(operands), product)
        return dispatch.registry[name](product), product

    def _tables(self, kind: type) -> dict[Phase, dict[AnyKernel, Any]]:
        """One for each kernel that may leave the CPU in each phase."""
        known = list(filter(self.knows, dispatch.registry.values()))
        return {
            phase: {kernel: kind() for kernel in known if not self._refusal(kernel, phase)}
            for phase in get_args(Phase)
        }

    def _refusal(self, kernel: AnyKernel, phase: Phase) -> str | None:
        if phase == "step":
            return "the optimizer stays on the CPU"
        if phase == "backward" and not self.backward:
            return "backward stays on the CPU"
        if phase == "backward" and kernel.name not in IN_BACKWARD:
            return "only backward's matmuls leave the CPU"
        return None if self.knows(kernel) else "no such op on the device"

    def _verdict(self, kernel: AnyKernel, args: Sequence[Any]) -> Offloaded | str:
        phase = context.phase
        if (verdicts := self._verdicts[phase].get(kernel)) is None:
            return self._refusal(kernel, phase) or "no such op on the device"
        if (verdict := verdicts.get(problem := _native.problem(tuple(args)))) is not None:
            return verdict
        try:
            verdict = self._planned(kernel, args)
        except problems.BadStatus as error:
            self.counts.failures += 1
            return _warn_of_failure(kernel.name, str(error))
        if len(verdicts) >= _MOST_PROBLEMS:
            verdicts.clear()
            self.staying[phase][kernel].clear()
        verdicts[problem] = verdict
        if isinstance(verdict, str) or verdict.needs_residence:
            self.staying[phase][kernel].add(problem)
        return verdict

    def _planned(self, kernel: AnyKernel, args: Sequence[Any]) -> Offloaded | str:
        layouts = [
            Argument(place, x.dtype, x.shape, x.strides) if isinstance(x, np.ndarray) else x
            for place, x in enumerate(args)
        ]
        arrays = [x for x in layouts if isinstance(x, Argument)]
        try:
            check_float(arrays[0])
            if not all(array.size for array in arrays):
                return "an empty operand"
            made = PLANNERS[kernel.name](self.device, *layouts)
        except problems.Declined as reason:
            return str(reason)
        plans = [made] if isinstance(made, Plan) else made
        offloaded = Offloaded(plans, self.costs, context.phase == "backward")
        return _NOT_WORTH_IT if offloaded.is_hopeless else offloaded


def _warn_of_failure(name: str, failure: str) -> str:
    warnings.warn(f"NNPA: {failure}; {name} ran on the CPU", problems.LibraryWarning, stacklevel=4)
    return failure
