"""Which build of the kernels runs, on how many threads, in how much memory."""

from typing import NamedTuple

from zgrad.backends import _native

MAX_THREADS = 1024


class MemoryUse(NamedTuple):
    """Bytes in the caching allocator."""

    live: int
    peak: int
    cached: int


def available_isas() -> list[str]:
    """The instruction sets that this CPU can run, best first."""
    return _native.runnable_isas()


def get_isa() -> str:
    """The instruction set in use."""
    return _native.selected_isa()


def set_isa(isa: str) -> None:
    """Run the kernels built for `isa`, one of `available_isas()`, in the whole process."""
    choose_isa("set_isa", isa)


def get_num_threads() -> int:
    """The number of threads that share a kernel's work."""
    return _native.thread_count()


def set_num_threads(num: int) -> None:
    """Set the number of threads that share a kernel's work. Results do not depend on it."""
    choose_threads("set_num_threads", num)


def memory_use() -> MemoryUse:
    """The bytes that tensors hold now, the most they have held, and those kept for reuse."""
    return MemoryUse(*_native.memory_use())


def empty_cache() -> None:
    """Give the cached memory back to the system, and restart the count of the peak."""
    _native.empty_cache()


def choose_isa(source: str, isa: str) -> None:
    if isa not in available_isas():
        raise ValueError(f"{source}: this CPU runs {', '.join(available_isas())}; got {isa!r}")
    _native.select_isa(isa)


def choose_threads(source: str, count: object) -> None:
    if not isinstance(count, int) or not 1 <= count <= MAX_THREADS:
        raise ValueError(
            f"{source}: expected a whole number from 1 to {MAX_THREADS}, got {count!r}"
        )
    _native.set_thread_count(count)
