"""Measures the cost model's coefficients on this machine."""

from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter

import numpy as np

from zgrad.backends import dispatch
from zgrad.backends.nnpa import conversion
from zgrad.backends.nnpa.accelerator import Accelerator
from zgrad.backends.nnpa.cost import Costs, Line, cpu_work, device_work, published_costs
from zgrad.backends.nnpa.device import Device
from zgrad.backends.simd.settings import get_num_threads
from zgrad.backends.storage import adopt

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
    """Time each function on square operands, with all that surrounds it, on both sides."""
    accelerator, threads = Accelerator(device, None, backward=True), get_num_threads()
    generation = device.library.generation
    cpu: Timings = {}
    accelerated: Timings = {}

    def measure(name: str, size: int) -> None:
        kernel, random = dispatch.registry[name], np.random.default_rng(0)
        draws = (random.uniform(0.5, 1, (size, size)) for _ in range(kernel.arity))
        args = [adopt(values.astype(np.float32)) for values in draws]
        shape, depth = (1, size, size), size * (name == "matmul")
        padded = device_work(shape, depth)
        # The first call converts the operands, which then stay on the device.
        seconds = best_seconds(partial(accelerator.attempt, kernel, args))
        accelerated.setdefault(name, []).append((padded, seconds))
        run_on_cpu = partial(kernel.place(args, dispatch.backends).run, *args)
        cpu.setdefault(name, []).append(
            (cpu_work(shape, depth) / threads, best_seconds(run_on_cpu))
        )
        if name == "add":
            for direction, run in conversion.both_ways(args[0][None]).items():
                accelerated.setdefault(direction, []).append((padded / threads, best_seconds(run)))

    for name in filter(device.has, published_costs(generation).cpu):
        for size in sizes:
            measure(name, size)
    fitted_cpu, fitted_device = (
        {name: fit_line(points) for name, points in side.items()} for side in (cpu, accelerated)
    )
    return Costs(generation, fitted_cpu, fitted_device, "a calibration")
