"""Timing contenders side by side on a noisy machine."""

import platform
import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path


def median_seconds(run: Callable[[], object], seconds: float, pause: float = 0.15) -> float:
    """The median time of the calls that fit in about `seconds`, after one to warm up."""
    time.sleep(pause)  # let the last contender's threads stop spinning
    run()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""


def multiplies_bfloat16() -> bool:
    return "avx512_bf16" in _cpuinfo()


def describe_host() -> str:
    import zgrad  # only here, so that a peer's process does not carry it

    fields = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", _cpuinfo(), re.M))
    name = fields.get("model name", platform.machine())
    if "cpu family" in fields:  # a virtual machine's name may say little
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return f"{name}, {zgrad.backends.simd.get_isa()}, {zgrad.get_num_threads()} threads"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])
