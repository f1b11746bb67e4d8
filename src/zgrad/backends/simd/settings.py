"""Which build of the kernels runs, on how many threads, in how much memory."""

from typing import NamedTuple

from zgrad.backends import _native

MAX_THREADS = 1024


class MemoryUse(NamedTuple):
    """The bytes in zgrad's caching allocator, as `memory_use` returns them.

    Attributes:
        live: The bytes that tensors hold now.
        peak: The most that they have held since the start, or since `empty_cache`.
        cached: The bytes that have been freed, and are kept for reuse.

    Example:
        >>> use = zgrad.backends.simd.memory_use()
        >>> use.peak >= use.live
        True
    """

    live: int
    peak: int
    cached: int


def available_isas() -> list[str]:
    """List the instruction sets that zgrad has kernels for and that this CPU can run.

    Returns:
        Their names, with the best first. The last is "scalar", which runs anywhere.

    Example:
        >>> zgrad.backends.simd.available_isas()[-1]
        'scalar'
    """
    return _native.runnable_isas()


def get_isa() -> str:
    """Return the name of the instruction set whose kernels are in use.

    It is the best one that the CPU can run, unless `ZGRAD_ISA` or `set_isa` has chosen another.

    Example:
        >>> from zgrad.backends import simd
        >>> simd.get_isa() in simd.available_isas()
        True
    """
    return _native.selected_isa()


def set_isa(isa: str) -> None:
    """Use the kernels of one instruction set, in the whole process.

    Args:
        isa: One of the names that `available_isas` returns.

    Example:
        >>> from zgrad.backends import simd
        >>> before = simd.get_isa()
        >>> simd.set_isa("scalar")
        >>> simd.get_isa()
        'scalar'
        >>> simd.set_isa(before)
    """
    choose_isa("set_isa", isa)


def get_num_threads() -> int:
    """The number of threads that share a kernel's work."""
    return _native.thread_count()


def set_num_threads(num: int) -> None:
    """Set the number of threads that share a kernel's work. Results do not depend on it.

    Args:
        num: The number of threads, which is at least 1.

    Example:
        >>> before = zgrad.get_num_threads()
        >>> zgrad.set_num_threads(1)
        >>> zgrad.get_num_threads()
        1
        >>> zgrad.set_num_threads(before)
    """
    choose_threads("set_num_threads", num)


def memory_use() -> MemoryUse:
    """Measure the memory that zgrad's allocator holds for tensors.

    Returns:
        A `MemoryUse` with the bytes that are in use, their peak, and the bytes kept for reuse.

    Example:
        >>> x = zgrad.zeros(1000, 1000)
        >>> zgrad.backends.simd.memory_use().live >= 4_000_000
        True
    """
    return MemoryUse(*_native.memory_use())


def empty_cache() -> None:
    """Give the cached memory back to the system, and restart the count of the peak.

    Tensors that are in use are not affected.

    Example:
        >>> from zgrad.backends import simd
        >>> x = zgrad.zeros(1000, 1000)
        >>> del x
        >>> simd.empty_cache()
        >>> simd.memory_use().cached
        0
    """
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
