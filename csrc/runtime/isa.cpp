#include "runtime/isa.h"

#ifdef __s390x__
#include <sys/auxv.h>
#endif

#include <atomic>
#include <stdexcept>

namespace zgrad {

// Defined by kernels/build.cpp, once for each zgrad_add_isa() in CMakeLists.txt.
extern const Kernels scalar_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels,
    neon_kernels, vxe_kernels, vxe2_kernels;

namespace {

std::vector<const Kernels*> runnable_builds() {
  std::vector<const Kernels*> builds;
#if defined(__x86_64__)
  // These checks include the operating system's support for the wide registers.
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
    builds.push_back(__builtin_cpu_supports("avx512bf16") ? &avx512_bf16_kernels : &avx512_kernels);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    builds.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  builds.push_back(&neon_kernels);
#elif defined(__s390x__)
  // Linux sets these bits only if it also saves the vector registers. Older C libraries lack names.
  const auto has = [](int bit) { return (getauxval(AT_HWCAP) >> bit & 1) != 0; };
  constexpr int kVx = 11, kVxe = 13, kVxe2 = 15;
  if (has(kVx) && has(kVxe) && has(kVxe2)) builds.push_back(&vxe2_kernels);
  if (has(kVx) && has(kVxe)) builds.push_back(&vxe_kernels);
#endif
  builds.push_back(&scalar_kernels);
  return builds;
}

std::atomic<const Kernels*> selected{runnable_builds().front()};

}  // namespace

std::vector<std::string> runnable_isas() {
  std::vector<std::string> names;
  for (const Kernels* build : runnable_builds()) names.emplace_back(build->isa);
  return names;
}

void select_isa(const std::string& name) {
  for (const Kernels* build : runnable_builds())
    if (name == build->isa) return selected.store(build);
  throw std::invalid_argument("this CPU cannot run the '" + name + "' kernels");
}

const Kernels& kernels() { return *selected.load(); }

}  // namespace zgrad
