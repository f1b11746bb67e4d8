// Chooses among the builds of the kernels.
#pragma once

#include <string>
#include <vector>

#include "kernels/api.h"

#pragma GCC visibility push(default)
namespace zgrad {

// The builds that this CPU and its operating system can run, best first.
std::vector<std::string> runnable_isas();

// Throws std::invalid_argument unless `name` is runnable.
void select_isa(const std::string& name);

// The selected build: at first, the best.
const Kernels& kernels();

}  // namespace zgrad
#pragma GCC visibility pop
