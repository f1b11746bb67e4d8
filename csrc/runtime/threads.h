// The process's one thread pool.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace zgrad {

using Task = void (*)(const void* context, int64_t index);

// Runs task(context, i) for each i below `count`, in any order, and returns when all are done.
// A thread's next task is most often the one that follows its last.
// Any thread may call it: while the pool serves one caller, the others run their tasks themselves.
// If a task throws, so does this.
void run_tasks(int64_t count, Task task, const void* context);

// The most tasks in any one job that this thread has started since it last asked.
int64_t take_largest_job();

// Threads that share a job, the caller included.
int thread_count();
void set_thread_count(int count);

}  // namespace zgrad
#pragma GCC visibility pop
