// Chooses among the builds of the kernels.
#pragma once

#include <string>
#include <vector>

#include "kernels/api.h"
#include "kernels/int8_api.h"

#pragma GCC visibility push(default)
namespace zgrad {

// The builds that this CPU and its operating system can run, best first.
std::vector<std::string> runnable_isas();

// Throws std::invalid_argument unless `name` is runnable.
void select_isa(const std::string& name);

// The selected build: at first, the best.
const Kernels& kernels();

// The 8-bit products have a build for each ISA and for each extension of it that they can use.
// Selecting an ISA selects its best. All give the same bits, so only tests need choose another.
std::vector<std::string> runnable_int8_builds();
void select_int8_build(const std::string& name);
const Int8Kernels& int8_kernels();

}  // namespace zgrad
#pragma GCC visibility pop
