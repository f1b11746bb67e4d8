"""Measures the cost model's coefficients on this machine."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from zgrad.backends import dispatch
from zgrad.backends.nnpa import plans
from zgrad.backends.nnpa.cost import Costs, Line, cpu_work, device_work, published_costs
from zgrad.backends.nnpa.device import Device
from zgrad.backends.nnpa.residency import OffloadCounts
from zgrad.backends.simd.settings import get_num_threads
from zgrad.backends.storage import adopt, settle

Timings = dict[str, list[tuple[float, float]]]  # for each function, pairs of work and seconds


def best_seconds(run: Callable[[], object], budget: float = 0.02) -> float:
    """The shortest of at least three calls."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return min(times)


def fit_line(points: Sequence[tuple[float, float]]) -> Line:
    """Least squares of the relative error, so that small calls count as much as large ones."""
    work, seconds = np.array(points, np.float64).T
    terms = np.stack([1e-6 / seconds, 1e-12 * work / seconds], 1)
    return Line(*np.linalg.lstsq(terms, np.ones(len(points)), rcond=None)[0].clip(0).tolist())


def calibrate(device: Device, sizes: Sequence[int]) -> Costs:
    """Time each function on square operands, with the Python around it, on both sides."""
    library, counts = device.library, OffloadCounts()
    cpu: Timings = {}
    accelerated: Timings = {}

    def measure(name: str, size: int) -> None:
        kernel, random = dispatch.registry[name], np.random.default_rng(0)
        draws = (random.uniform(0.5, 1, (size, size)) for _ in range(kernel.arity))
        args = [adopt(values.astype(np.float32)) for values in draws]
        plan = plans.PLANNERS[name](device, *args)
        tiles = [operand.upload(library, counts) for operand in plan.operands]
        result = plan.run(tiles)
        on_device: dict[str, Callable[[], object]] = {
            name: lambda: plans.PLANNERS[name](device, *args).run(tiles)
        }
        if name == "add":
            on_device["stick"] = partial(plan.operands[0].upload, library, counts)
            on_device["unstick"] = lambda: settle(
                result.as_array(plan.full, args[0].dtype, library, counts)
            )
        padded = device_work(plan.shape, plan.depth)
        for function, run in on_device.items():
            accelerated.setdefault(function, []).append((padded, best_seconds(run)))
        run_on_cpu = partial(kernel.place(args, dispatch.backends).run, *args)
        work = cpu_work(plan.shape, plan.depth) / get_num_threads()
        cpu.setdefault(name, []).append((work, best_seconds(run_on_cpu)))

    for name in filter(device.has, published_costs(library.generation).cpu):
        for size in sizes:
            measure(name, size)
    fitted_cpu, fitted_device = (
        {name: fit_line(points) for name, points in side.items()} for side in (cpu, accelerated)
    )
    return Costs(library.generation, fitted_cpu, fitted_device, "a calibration")
