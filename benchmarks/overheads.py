"""Costs apart from the kernels: of each op, of the import, and of sharing out work."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections import Counter

import numpy as np
import steps
import torch
from harness.timing import describe_host, markdown
from workloads.jobs import language_model

import zgrad
from zgrad.backends import _native
from zgrad.backends.context import context

TINY_OPS = ("x + y", "x * y", "x * 2.0", "x.relu()", "x @ y", "x.sum()", "x.view(16)")
MANY_CORES = 64


def op_rows() -> list[list[str]]:
    rows = []
    for statement in TINY_OPS:
        timers = [
            timeit.Timer(
                statement, globals={name: fw.randn(4, 4, requires_grad=True) for name in "xy"}
            )
            for fw in (zgrad, torch)
        ]
        times = [[timer.timeit(2000) / 2000 for timer in timers] for _ in range(21)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        what = f"`{statement}` on 4 x 4, recorded"
        rows.append([what, f"{1e6 * ours:.2f} us", f"{ours / theirs:.2f}x PyTorch's time"])
    return rows


def import_row() -> list[str]:
    """With bytecode cached, as it is after an installation."""

    def seconds(module: str, cache: str) -> float:
        code = f"from time import perf_counter as t; s = t(); import {module}; print(t() - s)"
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

    with tempfile.TemporaryDirectory() as cache:
        times = [[seconds(module, cache) for module in ("zgrad", "numpy")] for _ in range(16)]
    ours, theirs = map(statistics.median, zip(*times[1:], strict=True))
    return ["`import zgrad`", f"{1e3 * ours:.0f} ms", f"{ours / theirs:.2f}x `import numpy`'s time"]


def thread_row(contender: str) -> list[str]:
    def ms(threads: int) -> float:
        environment = {**os.environ, "ZGRAD_NUM_THREADS": str(threads)}
        return float(steps.in_own_process(contender, "llama", environment)["ms"])

    one, two = map(min, zip(*[(ms(1), ms(2)) for _ in range(3)], strict=True))
    return [
        f"`llama` on two threads, {contender}",
        f"{two:.0f} ms",
        f"{one / two:.2f}x one's speed",
    ]


def many_cores_row() -> list[str]:
    """Kernels' times on one thread, with the tasks that each makes when told of many cores."""
    step = steps.stepper(zgrad, language_model(zgrad, np.random.default_rng(0), None, (1, 512)))
    step()

    def calls(threads: int) -> list[tuple[float, int]]:
        seen: list[tuple[float, int]] = []
        zgrad.set_num_threads(threads)
        _native.take_largest_job()
        context.observers = (lambda *call: seen.append((call[3], _native.take_largest_job())),)
        step()
        context.observers = ()
        return seen

    threads = zgrad.get_num_threads()
    seconds = Counter[bool]()
    for (taken, _), (_, tasks) in zip(calls(1), calls(MANY_CORES), strict=True):
        seconds[tasks >= 0.9 * MANY_CORES] += taken
    zgrad.set_num_threads(threads)
    what = f"`full` at 1 x 512 tokens, split for {MANY_CORES} cores (not run on as many)"
    share = f"{seconds[True] / seconds.total():.1%} of kernel time"
    return [what, share, "is in calls with a task for nine cores in ten"]


def table() -> str:
    threads = map(thread_row, ("zgrad", "zgrad compiled"))
    return markdown(
        ["What", "zgrad", "Which is"], [*op_rows(), import_row(), *threads, many_cores_row()]
    )


if __name__ == "__main__":
    print(describe_host(), table(), sep="\n\n")
