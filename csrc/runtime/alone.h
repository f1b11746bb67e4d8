#pragma once

#pragma GCC visibility push(default)
namespace zgrad {

// While one lives, its thread runs its own tasks, and leaves the pool to the others.
class WorkingAlone {
 public:
  WorkingAlone();
  WorkingAlone(const WorkingAlone&) = delete;
  ~WorkingAlone();
};

}  // namespace zgrad
#pragma GCC visibility pop
