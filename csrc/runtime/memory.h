// A caching allocator: a steady training step reuses its blocks, and so takes no page faults.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace zgrad {

// Uninitialised and aligned for any vector. Throws std::bad_alloc.
void* allocate(int64_t bytes);
void release(void* block, int64_t bytes) noexcept;

// The calling thread's work area, valid until that thread's next call.
float* thread_scratch(int64_t floats);

struct MemoryUse {
  int64_t live_bytes, peak_bytes, cached_bytes;
};
MemoryUse memory_use();

// Returns the cached blocks to the system, and restarts the peak from what is live.
void empty_cache();

}  // namespace zgrad
#pragma GCC visibility pop
