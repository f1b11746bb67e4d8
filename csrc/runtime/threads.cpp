#include "runtime/threads.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "runtime/alone.h"

namespace zgrad {
namespace {

// Longer than the Python between two kernels of a step, so a worker sleeps only when training does.
constexpr auto kSpinTime = std::chrono::milliseconds(1);
constexpr int kCacheLine = 256;  // IBM Z's, the largest among our CPUs
constexpr int64_t kMaxTasks = UINT32_MAX;

void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Polls for a few microseconds, then offers the core to any thread that has real work.
template <class Condition>
bool poll(Condition holds) {
  for (int i = 0; i < 256; ++i) {
    if (holds()) return true;
    relax_cpu();
  }
  std::this_thread::yield();
  return false;
}

class Pool {
 public:
  // Runs the tasks from `begin` on. Returns false, having run none, if another caller has the pool.
  bool try_run(int64_t begin, int64_t count, Task task, const void* context, int threads) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn) return false;
    if (threads != threads_) restart(threads);

    task_ = task;
    context_ = context;
    unfinished_.store(count - begin, std::memory_order_relaxed);
    deal(begin, count - begin);
    ++jobs_;
    if (sleepers_.load() > 0) wake_all();

    run_shares(0);
    while (!poll([&] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
    }

    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
    return true;
  }

 private:
  // Each thread starts on consecutive tasks of its own. So it tends to get the data that its cache
  // holds from the last kernel, it can tell what it will read next, and claims seldom collide.
  struct alignas(kCacheLine) Share {
    std::atomic<uint64_t> unclaimed{0};  // a range of tasks, as first << 32 | last
  };
  enum class End { kFront, kBack };

  static uint64_t first(uint64_t range) { return range >> 32; }
  static uint64_t last(uint64_t range) { return range & UINT32_MAX; }

  void deal(uint64_t begin, uint64_t tasks) {
    const uint64_t takers = std::min<uint64_t>(tasks, threads_);
    for (uint64_t i = 0; i < takers; ++i) {
      const uint64_t range =
          (begin + tasks * i / takers) << 32 | (begin + tasks * (i + 1) / takers);
      shares_[i].unclaimed.store(range, std::memory_order_release);
    }
  }

  // A thread's own share, and then the ends of those that slower threads have not reached.
  void run_shares(int own) {
    const WorkingAlone in_a_task;  // whose own jobs cannot have the pool
    for (int i = 0; i < threads_; ++i) {
      int64_t done = 0;
      while (run_one(shares_[(own + i) % threads_], i == 0 ? End::kFront : End::kBack)) ++done;
      if (done > 0) unfinished_.fetch_sub(done, std::memory_order_release);
    }
  }

  bool run_one(Share& share, End end) {
    uint64_t range = share.unclaimed.load(std::memory_order_relaxed), rest;
    do {
      if (first(range) == last(range)) return false;
      rest = end == End::kFront ? range + (uint64_t{1} << 32) : range - 1;
    } while (!share.unclaimed.compare_exchange_weak(range, rest, std::memory_order_acquire));

    // The claim keeps the job alive, so only now may its fields be read.
    try {
      task_(context_, static_cast<int64_t>(end == End::kFront ? first(range) : last(rest)));
    } catch (...) {
      const std::lock_guard lock(mutex_);
      failure_ = std::current_exception();
    }
    return true;
  }

  void work(int own) {
    sigset_t signals;  // leave signals to the interpreter's threads
    sigemptyset(&signals);
    for (int signal : {SIGINT, SIGTERM, SIGALRM}) sigaddset(&signals, signal);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    while (!stopping_.load()) {
      const uint64_t seen = jobs_.load();
      run_shares(own);
      wait_for_job(seen);
    }
  }

  void wait_for_job(uint64_t seen) {
    const auto wanted = [&] { return jobs_.load() != seen || stopping_.load(); };
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    while (std::chrono::steady_clock::now() < deadline)
      if (poll(wanted)) return;

    std::unique_lock lock(mutex_);
    ++sleepers_;
    awake_.wait(lock, wanted);
    --sleepers_;
  }

  void wake_all() {
    {
      const std::lock_guard lock(mutex_);
    }  // a worker about to sleep is now either asleep or awake
    awake_.notify_all();
  }

  void restart(int threads) {
    auto shares = std::make_unique<Share[]>(threads);
    stopping_ = true;
    wake_all();
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
    stopping_ = false;
    shares_ = std::move(shares);
    threads_ = threads;
    try {
      for (int i = 1; i < threads; ++i) workers_.emplace_back([this, i] { work(i); });
    } catch (const std::system_error&) {
      // The system has no more threads to give. Fewer workers compute the same results.
    }
  }

  alignas(kCacheLine) std::atomic<uint64_t> jobs_{0};  // begun so far
  Task task_ = nullptr;
  const void* context_ = nullptr;
  std::unique_ptr<Share[]> shares_;
  int threads_ = 1;
  alignas(kCacheLine) std::atomic<int64_t> unfinished_{0};
  alignas(kCacheLine) std::atomic<int> sleepers_{0};
  std::atomic<bool> stopping_{false};
  alignas(kCacheLine) std::mutex turn_;
  std::mutex mutex_;
  std::condition_variable awake_;
  std::exception_ptr failure_;
  std::vector<std::thread> workers_;
};

std::atomic<int> wanted_threads{1};
thread_local int64_t largest_job = 0;
thread_local int alone = 0;

// Never destroyed, since another thread may still be in a kernel at exit. A forked child has none
// of the workers and maybe a held lock, so it abandons its copy and starts afresh.
Pool* pool = new Pool;
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });

}  // namespace

void run_tasks(int64_t count, Task task, const void* context) {
  if (count > largest_job) largest_job = count;
  const int threads = thread_count();
  const bool shareable = count <= kMaxTasks && threads > 1 && !alone;
  for (int64_t i = 0; i < count; ++i) {
    // The pool may come free partway, as it does when forward and backward take turns with it.
    if (shareable && count - i > 1 && pool->try_run(i, count, task, context, threads)) return;
    task(context, i);
  }
}

WorkingAlone::WorkingAlone() { ++alone; }
WorkingAlone::~WorkingAlone() { --alone; }

int64_t take_largest_job() { return std::exchange(largest_job, 0); }

int thread_count() { return wanted_threads.load(std::memory_order_relaxed); }

void set_thread_count(int count) { wanted_threads.store(count < 1 ? 1 : count); }

}  // namespace zgrad
