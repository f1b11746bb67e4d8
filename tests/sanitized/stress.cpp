// Works the thread pool and the allocator from several threads at once, for ThreadSanitizer.
// With an argument, its tasks race on purpose, which shows that the sanitizer is watching.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>
#include <vector>

#include "runtime/memory.h"
#include "runtime/threads.h"

namespace {

constexpr int kRounds = 1500;

void expect(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "stress: expected %s\n", what);
  std::abort();
}

template <class Body>
void for_each_task(int64_t count, const Body& body) {
  const auto call = [](const void* context, int64_t i) { (*static_cast<const Body*>(context))(i); };
  zgrad::run_tasks(count, call, &body);
}

// The memory is plain, so only the pool orders the caller's accesses and the tasks'.
void run_each_task_once(int64_t count) {
  const int64_t bytes = count * sizeof(int64_t);
  auto* values = static_cast<int64_t*>(zgrad::allocate(bytes));
  for (int64_t i = 0; i < count; ++i) values[i] = i;
  for_each_task(count, [&](int64_t i) {
    float* scratch = zgrad::thread_scratch(1 + 16 * i);
    scratch[16 * i] = 1;
    if (i % 8 == 0) std::this_thread::yield();  // so that workers get a turn on few cores too
    values[i] += static_cast<int64_t>(scratch[16 * i]);
  });
  for (int64_t i = 0; i < count; ++i) expect(values[i] == i + 1, "each task to run once");
  zgrad::release(values, bytes);
}

void throw_from_tasks() {
  try {
    for_each_task(16, [](int64_t i) {
      if (i % 5 == 0) throw std::runtime_error("from a task");
    });
  } catch (const std::runtime_error&) {
    return;
  }
  expect(false, "a task's exception to reach the caller");
}

void call_repeatedly(int caller) {
  for (int round = 0; round < kRounds; ++round) {
    run_each_task_once((round * 7 + caller) % 40);
    if (round % 11 == 0) throw_from_tasks();
    if (round % 13 == 0) for_each_task(3, [](int64_t) { run_each_task_once(4); });
    if (round % 97 == 0) zgrad::set_thread_count(2 + (round + caller) % 4);
    if (round % 101 == 0) zgrad::empty_cache();
    // Long enough for the workers to fall asleep.
    if (round % 50 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
}

void race() {
  static volatile int64_t shared;
  std::atomic<int> arrived{0};
  for_each_task(2, [&](int64_t i) {
    arrived.fetch_add(1, std::memory_order_relaxed);
    while (arrived.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
    for (int turn = 0; turn < 100; ++turn) {
      shared = shared + i;
      std::this_thread::yield();
    }
  });
}

}  // namespace

int main(int argc, char**) {
  zgrad::set_thread_count(4);
  if (argc > 1) {
    race();
    return 0;
  }
  call_repeatedly(0);
  std::vector<std::thread> callers;
  for (int caller = 1; caller <= 3; ++caller) callers.emplace_back(call_repeatedly, caller);
  for (std::thread& caller : callers) caller.join();
}
