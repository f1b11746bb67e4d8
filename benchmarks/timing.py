"""Timing contenders side by side on a noisy machine."""

import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path


def median_seconds(run: Callable[[], object], seconds: float) -> float:
    """The median time of the calls that fit in about `seconds`, after one to warm up."""
    time.sleep(0.15)  # let the last contender's threads stop spinning
    run()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def describe_host() -> str:
    import zgrad  # only here, so that a peer's process does not carry it

    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"{model[1] if model else platform.machine()}; zgrad {zgrad.__version__} on"
        f" {zgrad.backends.simd.get_isa()} with {zgrad.get_num_threads()} threads"
    )
