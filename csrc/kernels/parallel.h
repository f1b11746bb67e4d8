// Splitting work among threads.
//
// Results must not depend on the thread count. So a split that affects rounding, as a reduction's
// does, uses fixed chunks; only independent outputs may be shared out by the number of threads.
#pragma once

#include "runtime/memory.h"
#include "runtime/threads.h"
#include "simd/parts.h"

namespace zgrad {
namespace {

// Less work than this, in elements, is done sooner than another core hears of it.
constexpr int64_t kTaskElements = 8192;
// Several tasks a thread even out cores that run at different speeds.
constexpr int64_t kTasksPerThread = 8;
// The shortest cache line among our CPUs.
constexpr int64_t kLineBytes = 64, kLineFloats = kLineBytes / sizeof(float);

constexpr int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
constexpr int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }
constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

// Calls body(i) for each i below `count`, a task each.
template <class Body>
void parallel_tasks(int64_t count, const Body& body) {
  run_tasks(
      count, [](const void* context, int64_t i) { (*static_cast<const Body*>(context))(i); },
      &body);
}

// Calls body(begin, end) on ranges that cover `count` items of `elements_each`.
template <class Body>
void parallel_ranges(int64_t count, int64_t elements_each, const Body& body) {
  if (count == 0) return;
  const int64_t smallest = divide_up(kTaskElements, max(elements_each, 1));
  const int64_t tasks = max(1, min(count / smallest, thread_count() * kTasksPerThread));
  const int64_t size = divide_up(count, tasks);
  parallel_tasks(divide_up(count, size),
                 [&](int64_t task) { body(task * size, min(count, (task + 1) * size)); });
}

// Calls body(i) for `count` items of `elements_each`.
template <class Body>
void parallel_for(int64_t count, int64_t elements_each, const Body& body) {
  parallel_ranges(count, elements_each, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// Uninitialised floats that a kernel's tasks share.
class Buffer {
 public:
  explicit Buffer(int64_t floats)
      : bytes_(floats * sizeof(float)), data_(static_cast<float*>(allocate(bytes_))) {}
  Buffer(const Buffer&) = delete;
  ~Buffer() { release(data_, bytes_); }
  float* data() const { return data_; }

 private:
  int64_t bytes_;
  float* data_;
};

}  // namespace
}  // namespace zgrad
