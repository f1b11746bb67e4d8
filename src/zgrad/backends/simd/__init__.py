"""The native backend's settings: instruction set, threads and memory."""

from zgrad.backends.simd.settings import (
    MemoryUse,
    available_isas,
    empty_cache,
    get_isa,
    memory_use,
    set_isa,
)

__all__ = ["MemoryUse", "available_isas", "empty_cache", "get_isa", "memory_use", "set_isa"]
