// Starting kernels: at once, or later and again and again as part of a Program.
//
// While a thread captures a Program, bindings check and allocate as ever, but their launches are
// only stored. So a binding touches values nowhere but in a launch, and what a launch points to
// must be an array or have gone through `persistent`.
#pragma once

#include <pybind11/numpy.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace zgrad {

namespace py = pybind11;

struct Program {
  std::vector<std::function<void()>> launches;
  std::vector<std::shared_ptr<const void>> tables;  // what `persistent` has copied
  py::object allocate;  // while capturing: from a count of bytes to an array that holds as many
};

// The one that this thread is capturing, if any.
inline thread_local Program* capture = nullptr;

// These items, where a launch will find them whenever it runs.
template <class T>
const T* persistent(const T* items, size_t count) {
  if (!capture) return items;
  const auto copy = std::make_shared<const std::vector<T>>(items, items + count);
  capture->tables.push_back(copy);
  return copy->data();
}

// Lets other Python threads run for as long as it lives.
class InterpreterUnlocked {
 public:
  InterpreterUnlocked() : state_(PyEval_SaveThread()) {}
  InterpreterUnlocked(const InterpreterUnlocked&) = delete;
  ~InterpreterUnlocked();

 private:
  PyThreadState* state_;
};

// Calls a kernel, or a lambda that captures by value. Other Python threads may run meanwhile,
// unless it has so few `elements` to handle that getting the interpreter back could take longer.
template <class Kernel, class... Args>
void launch(int64_t elements, Kernel kernel, const Args&... args) {
  if (capture) {
    capture->launches.emplace_back([=] { kernel(args...); });
    return;
  }
  std::optional<InterpreterUnlocked> unlocked;
  if (elements > 4096) unlocked.emplace();
  kernel(args...);
}

}  // namespace zgrad
