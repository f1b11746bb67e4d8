#include "runtime/memory.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>
#include <unordered_map>

namespace zgrad {
namespace {

// AddressSanitizer sees an overrun only at the end of a block from malloc, and a late use only of a
// block that was freed. So under it, blocks have exactly the size asked for, and none is cached.
#if defined(__SANITIZE_ADDRESS__)
constexpr bool kExact = true;
#elif defined(__has_feature)
constexpr bool kExact = __has_feature(address_sanitizer);
#else
constexpr bool kExact = false;
#endif

constexpr int64_t kAlignment = 64;
constexpr int64_t kMappedFrom = 128 << 10;  // malloc might never give such blocks back
constexpr int64_t kHugePage = 2 << 20;
constexpr int64_t kLargestBlock = int64_t{1} << 56;

// Live and cached blocks together stay within this, so changing shapes cannot grow the cache
// without bound.
int64_t budget(int64_t peak_bytes) { return peak_bytes + peak_bytes / 4 + (32 << 20); }

// Eight sizes to each doubling: near sizes share blocks, and at most an eighth is wasted.
int64_t size_class(int64_t bytes) {
  if (kExact) return bytes;
  const int64_t size = std::max(bytes, kAlignment);
  const int64_t step = std::max(kAlignment, int64_t{1} << (60 - __builtin_clzll(size)));
  return (size + step - 1) / step * step;
}

void* system_allocate(int64_t size) {
  void* block = nullptr;
  if (kExact || size < kMappedFrom)
    return posix_memalign(&block, kAlignment, size) ? nullptr : block;
  block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
#ifdef MADV_HUGEPAGE
  if (size >= kHugePage) madvise(block, size, MADV_HUGEPAGE);
#endif
  return block;
}

void system_release(void* block, int64_t size) {
  if (kExact || size < kMappedFrom) {
    std::free(block);
  } else {
    munmap(block, size);
  }
}

class Cache {
 public:
  std::mutex mutex;
  MemoryUse use{};
  int64_t owed_bytes = 0;  // to the system, since it last refused

  void* take(int64_t size) {
    Shelf& shelf = shelves_[size];
    void* block = shelf.newest ? unlink(shelf, shelf.newest, size) : take_near(size);
    use.live_bytes += size;
    use.peak_bytes = std::max(use.peak_bytes, use.live_bytes);
    return block;
  }

  void put(void* block, int64_t size) noexcept {
    use.live_bytes -= size;
    if (const auto loan = size < kMappedFrom ? loans_.end() : loans_.find(block);
        loan != loans_.end()) {
      spare_bytes_ -= loan->second.spare;
      size += loan->second.spare;
      loans_.erase(loan);
    }
    void* const links = size < kHugePage ? block : std::malloc(sizeof(Idle));
    if (kExact || owed_bytes > 0 || !links) {
      if (links != block) std::free(links);
      owed_bytes -= std::min(owed_bytes, size);
      return system_release(block, size);
    }
    Shelf& shelf = shelves_.find(size)->second;
    auto* idle = new (links) Idle{shelf.newest, nullptr, ++clock_, block};
    (shelf.newest ? shelf.newest->newer : shelf.oldest) = idle;
    shelf.newest = idle;
    use.cached_bytes += size;
  }

  // Frees the blocks that have been idle longest.
  void trim_to(int64_t cached_bytes) {
    const auto idle_since = [](const auto& entry) {
      return entry.second.oldest ? entry.second.oldest->since : UINT64_MAX;
    };
    while (use.cached_bytes > cached_bytes) {
      auto& [size, shelf] = *std::min_element(
          shelves_.begin(), shelves_.end(),
          [&](const auto& a, const auto& b) { return idle_since(a) < idle_since(b); });
      system_release(unlink(shelf, shelf.oldest, size), size);
    }
  }

  // Cuts lent blocks down to what was asked for. An optimizer's state would hold the rest for good.
  void unmap_spare() {
    for (auto at = loans_.begin(); at != loans_.end();) {
      const auto [size, spare] = at->second;
      // This fails, and changes nothing, where pages are so large that the cut would split one.
      const bool is_cut = munmap(static_cast<char*>(at->first) + size, spare) == 0;
      spare_bytes_ -= is_cut ? spare : 0;
      at = is_cut ? loans_.erase(at) : std::next(at);
    }
  }

 private:
  struct Loan {
    int64_t size, spare;
  };
  // An idle block holds its own list links, unless to write them could fault in a huge page.
  struct Idle {
    Idle *older, *newer;
    uint64_t since;
    void* block;
  };
  struct Shelf {
    Idle *oldest = nullptr, *newest = nullptr;
  };

  void* unlink(Shelf& shelf, Idle* idle, int64_t size) {
    (idle->older ? idle->older->newer : shelf.oldest) = idle->newer;
    (idle->newer ? idle->newer->older : shelf.newest) = idle->older;
    use.cached_bytes -= size;
    void* const block = idle->block;
    if (block != idle) std::free(idle);
    return block;
  }

  // Batches differ in size, and each would otherwise need a whole set of blocks. So a larger block
  // is lent, or else a smaller one gives way. Blocks only grow, so this settles.
  void* take_near(int64_t size) {
    if (kExact || size < kMappedFrom) return take_from_system(size);
    const auto own = shelves_.find(size);
    for (auto at = std::next(own); at != shelves_.end() && at->first < 2 * size; ++at) {
      auto& [larger, shelf] = *at;
      if (spare_bytes_ + larger - size > use.peak_bytes / 4) break;  // which the budget allows
      if (!shelf.newest) continue;
      loans_.emplace(shelf.newest->block, Loan{size, larger - size});
      spare_bytes_ += larger - size;
      return unlink(shelf, shelf.newest, larger);
    }
    for (auto at = std::reverse_iterator(own); at != shelves_.rend(); ++at) {
      auto& [smaller, shelf] = *at;
      if (smaller < kMappedFrom || 2 * smaller <= size) break;
      if (!shelf.oldest) continue;
      system_release(unlink(shelf, shelf.oldest, smaller), smaller);
      break;
    }
    return take_from_system(size);
  }

  void* take_from_system(int64_t size) {
    const int64_t live = use.live_bytes + size;
    trim_to(std::max<int64_t>(budget(std::max(use.peak_bytes, live)) - live - spare_bytes_, 0));
    if (void* block = system_allocate(size)) return block;
    trim_to(0);
    if (void* block = system_allocate(size)) return block;
    // If the blocks that are freed next were all cached, the rest of the process would stay short.
    owed_bytes = use.live_bytes / 2;
    throw std::bad_alloc();
  }

  std::map<int64_t, Shelf> shelves_;       // by size class
  std::unordered_map<void*, Loan> loans_;  // blocks that are larger than was asked for
  int64_t spare_bytes_ = 0;                // in those
  uint64_t clock_ = 0;
};

// Never destroyed: arrays may outlive static destructors. Locked across fork, to copy it whole.
Cache& cache = *new Cache;
[[maybe_unused]] const int fork_handler = pthread_atfork(
    [] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); }, [] { cache.mutex.unlock(); });

struct Scratch {
  void* block = nullptr;
  int64_t bytes = 0;

  void clear() {
    if (block) release(block, bytes);
    block = nullptr;
    bytes = 0;
  }
  ~Scratch() { clear(); }
};

}  // namespace

void* allocate(int64_t bytes) {
  if (bytes < 0 || bytes > kLargestBlock) throw std::bad_alloc();
  const std::lock_guard lock(cache.mutex);
  return cache.take(size_class(bytes));
}

void release(void* block, int64_t bytes) noexcept {
  const std::lock_guard lock(cache.mutex);
  cache.put(block, size_class(bytes));
}

float* thread_scratch(int64_t floats) {
  thread_local Scratch scratch;
  const int64_t bytes = floats * static_cast<int64_t>(sizeof(float));
  if (kExact || bytes > scratch.bytes) {
    scratch.clear();
    scratch.block = allocate(bytes);
    scratch.bytes = bytes;
  }
  return static_cast<float*>(scratch.block);
}

MemoryUse memory_use() {
  const std::lock_guard lock(cache.mutex);
  return cache.use;
}

void empty_cache() {
  const std::lock_guard lock(cache.mutex);
  cache.trim_to(0);
  cache.unmap_spare();
  cache.use.peak_bytes = cache.use.live_bytes;
  cache.owed_bytes = 0;
}

}  // namespace zgrad
