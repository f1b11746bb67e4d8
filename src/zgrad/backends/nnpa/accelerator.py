"""Decides whether a kernel call goes to the device, and runs it there."""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from time import perf_counter
from typing import Any

import numpy as np

from zgrad.backends import _native, dispatch, dtypes
from zgrad.backends.context import context, report
from zgrad.backends.dispatch import AnyKernel
from zgrad.backends.nnpa import abi, image_plans, plans, problems
from zgrad.backends.nnpa.cost import REQUIRED_GAIN, Costs
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.plans import Plan
from zgrad.backends.nnpa.residency import OffloadCounts, Operand, as_float32
from zgrad.backends.nnpa.tiling import Tiles
from zgrad.backends.nnpa.ztensor import HOST_TYPES
from zgrad.backends.simd.backend import copy, gradient_products
from zgrad.backends.storage import Array, empty, settle, storage_of

# A gradient is scaled so that its largest element is about 2 to this power. That leaves 2^25 above
# for its products and sums, and 2^39 below before anything underflows.
_GRADIENT_EXPONENT = 8
_NOT_WORTH_IT = "the CPU is estimated to be faster"
_MOST_VERDICTS = 4096
_MOST_EXPANDED = 1 << 22  # elements of a compressed matrix at once
_PLANNERS = plans.PLANNERS | image_plans.PLANNERS
_RERUN = "ran again on the CPU after infinity, NaN or overflow"


class Accelerator:
    def __init__(self, device: Device, costs: Costs | None, backward: bool) -> None:
        """Without `costs`, everything that can run on the device does."""
        self.device, self.library = device, device.library
        self.costs, self.backward = costs, backward
        self.is_simulated = device.library.is_simulator
        self.counts = OffloadCounts()
        self._runners: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(_PLANNERS, self._run_planned),
            "linear_activation": self._run_linear_activation,
            "grad_matmul": self._run_grad_matmul,
            "compressed_matmul": self._run_compressed_matmul,
        }
        self._hopeless: set[Hashable] = set()  # calls that would lose even with nothing to upload

    def knows(self, kernel: AnyKernel) -> bool:
        return kernel.name in self._runners

    def considers(self, kernel: AnyKernel, args: Sequence[Any]) -> bool:
        return self._refusal(kernel, args) is None

    def attempt(self, kernel: AnyKernel, args: Sequence[Any]) -> Any:
        """The kernel's result, or else a string that says why the CPU must compute it."""
        if refusal := self._refusal(kernel, args):
            return f"nnpa: {refusal}"
        try:
            result, seconds = self._runners[kernel.name](kernel, args)
        except problems.Declined as reason:
            return f"nnpa: {reason}"
        except problems.OutOfRange:
            self.counts.reruns += 1
            if self.counts.reruns == 1:
                message = f"NNPA: {kernel.name} {_RERUN}; further reruns are only counted"
                warnings.warn(message, problems.RangeWarning, stacklevel=2)
            return f"nnpa: {_RERUN}"
        except problems.BadStatus as error:
            self.counts.failures += 1
            warnings.warn(
                f"NNPA: {error}; {kernel.name} ran on the CPU", problems.LibraryWarning, 2
            )
            return f"nnpa: {error}"
        self.counts.ops += 1
        if context.observers:
            report(kernel.name, "nnpa", "", seconds, kernel.flops(*args))
        return result

    def _refusal(self, kernel: AnyKernel, args: Sequence[Any]) -> str | None:
        if context.phase == "step":
            return "the optimizer stays on the CPU"
        if context.phase == "backward" and not self.backward:
            return "backward stays on the CPU"
        if context.phase == "backward" and kernel.name not in ("grad_matmul", "compressed_matmul"):
            return "only backward's matmuls leave the CPU"
        if not self.knows(kernel):
            return "no such op on the device"
        codes = args[1] if kernel.name == "compressed_matmul" else None
        for array in _arrays(args):
            if array.dtype not in HOST_TYPES and array is not codes:
                return f"{dtypes.BY_NUMPY[array.dtype]} never offloads"
            if not array.size:
                return "an empty operand"
        return None

    def _run_planned(self, kernel: AnyKernel, args: Sequence[Any]) -> tuple[Array, float]:
        (plan,) = self._accepted(kernel, args, lambda: [_PLANNERS[kernel.name](self.device, *args)])
        return self._execute(plan, _arrays(args)[0].dtype)

    def _run_linear_activation(self, kernel: AnyKernel, args: Sequence[Any]) -> tuple[Any, float]:
        *operands, name = args
        (plan,) = self._accepted(kernel, args, lambda: [plans.linear(self.device, *operands)])
        product, seconds = self._execute(plan, operands[0].dtype)
        # The activation is placed in its own right, and finds its operand on the device.
        return (dispatch.registry[name](product), product), seconds

    def _run_grad_matmul(self, kernel: AnyKernel, args: Sequence[Any]) -> tuple[Any, float]:
        grad, *rest = args

        def plan_for(grad: Array) -> list[Plan]:
            return [plans.matmul(self.device, *p[:2]) for p in gradient_products(grad, *rest) if p]

        self._accepted(kernel, args, lambda: plan_for(grad))
        start = perf_counter()
        scaled, scale = _scaled_up(grad)
        seconds, results = perf_counter() - start, list[Array | None]()
        for product in gradient_products(scaled, *rest):
            if product is None:
                results.append(None)
                continue
            left, right, transposed = product
            result, taken = self._execute(plans.matmul(self.device, left, right), scaled.dtype)
            settle(result)
            start = perf_counter()
            _native.maps["mul"](result, 1 / scale, result)
            storage_of(result).copies = None  # the device's copy is still scaled
            seconds += taken + perf_counter() - start
            results.append(result.swapaxes(-1, -2) if transposed else result)
        return tuple(results), seconds

    def _run_compressed_matmul(self, kernel: AnyKernel, args: Sequence[Any]) -> tuple[Array, float]:
        """A slice of the matrix's rows at a time is expanded, used on the device and dropped."""
        x, codes, scales, bias, width, transposed = args
        wide, step = dtypes.float32._numpy, min(len(codes), max(1, _MOST_EXPANDED // width))

        def plan_for(x: Array, rows: Array, first: int) -> Plan:
            part = slice(first, first + step)
            if transposed:
                return plans.linear(self.device, x, rows, None if bias is None else bias[part])
            return plans.matmul(self.device, x[:, part], rows, None if first else bias)

        self._accepted(kernel, args, lambda: [plan_for(x, empty((step, width), wide), 0)])
        source, scale = _scaled_up(x) if context.phase == "backward" and bias is None else (x, 1.0)
        total, seconds = empty((len(x), len(codes) if transposed else width), wide), 0.0
        for first in range(0, len(codes), step):
            ids = np.arange(first, min(first + step, len(codes)), dtype=np.int64)
            rows = _native.expand_rows(codes, scales, ids, width)
            piece, taken = self._execute(plan_for(source, rows, first), wide)
            seconds += taken
            if transposed or not first:
                copy(total[:, first : first + step] if transposed else total, settle(piece))
            else:
                _native.maps["add"](total, settle(piece), total)
        _native.maps["mul"](total, 1 / scale, total)
        copy(result := empty(total.shape, x.dtype), total)
        return result, seconds

    def _accepted(
        self, kernel: AnyKernel, args: Sequence[Any], make_plans: Callable[[], list[Plan]]
    ) -> list[Plan]:
        """The plans for a call, unless the CPU is expected to finish it sooner."""
        if self.costs is None:
            return make_plans()
        costs, threads = self.costs, _native.thread_count()
        pending = [array for array in _arrays(args) if storage_of(array).pending]
        key = kernel.name, threads, *map(_what_decides_cost, args)
        if key in self._hopeless and not pending:
            raise problems.Declined(_NOT_WORTH_IT)

        made = make_plans()
        cpu = sum(costs.on_cpu(plan.steps, plan.work, plan.depth, threads) for plan in made)
        device = sum(
            costs.on_device(plan.steps, plan.work, plan.depth)
            + costs.on_device(["unstick"], plan.shape)
            for plan in made
        )
        if device * REQUIRED_GAIN > cpu and len(self._hopeless) < _MOST_VERDICTS:
            self._hopeless.add(key)
        for operand in (operand for plan in made for operand in plan.operands):
            if operand.resident(self.library) is None:
                # Values that op after op asks for, as a frozen weight's are, share one conversion.
                device += costs.on_device(["stick"], operand.shape) / operand.note_request()
            elif storage_of(operand.array).pending:
                device -= costs.on_device(["unstick"], operand.shape)  # the CPU would need it
        if device * REQUIRED_GAIN > cpu:
            raise problems.Declined(_NOT_WORTH_IT)
        return made

    def _execute(self, plan: Plan, dtype: Any) -> tuple[Array, float]:
        """The result, and the seconds that it took apart from conversions."""
        operands = [self._on_device(operand) for operand in plan.operands]
        start = perf_counter()
        result = plan.run(operands)
        seconds = perf_counter() - start
        return result.as_array(plan.full, dtype, self.library, self.counts), seconds

    def _on_device(self, operand: Operand) -> Tiles:
        if tiles := operand.resident(self.library):
            return tiles
        # The library prints a line for each value that it refuses, so once bitten, look first.
        if self.counts.reruns and not _largest_magnitude(as_float32(operand.array)) <= abi.LARGEST:
            raise problems.OutOfRange
        return operand.upload(self.library, self.counts)


def _arrays(args: Sequence[Any]) -> list[Array]:
    return [arg for arg in args if isinstance(arg, np.ndarray)]


def _what_decides_cost(arg: Any) -> Hashable:
    """An array's shape, a window, or a flag; never a mere number."""
    return arg if isinstance(arg, tuple) else getattr(arg, "shape", arg is True)


def _largest_magnitude(array: Array) -> float:
    """NaN if any element is."""
    high, low = (_native.reduce(array, range(array.ndim), name).item() for name in ("amax", "amin"))
    return float(max(high, -low))


def _scaled_up(grad: Array) -> tuple[Array, float]:
    """The gradient times a power of two, which rounds nothing, and that power."""
    grad = as_float32(grad)
    largest = _largest_magnitude(grad)
    if not math.isfinite(largest):
        raise problems.OutOfRange
    # Scaling far down would lose small elements before any check could see them.
    scale = 2.0 ** min(max(_GRADIENT_EXPONENT - math.frexp(largest)[1], -20), 126)
    scaled = empty(grad.shape, grad.dtype)
    _native.maps["mul"](grad, scale, scaled)
    return scaled, scale
