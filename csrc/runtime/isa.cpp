#include "runtime/isa.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#include <atomic>
#include <stdexcept>

namespace zgrad {

// Defined by kernels/build.cpp, once for each zgrad_add_isa() in CMakeLists.txt.
extern const Kernels scalar_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels,
    neon_kernels, vxe_kernels, vxe2_kernels;
// And by kernels/int8/build.cpp, once for each zgrad_add_int8().
extern const Int8Kernels scalar_int8, avx2_int8, avx2_vnni_int8, avx512_int8, avx512_vnni_int8,
    neon_int8, neon_dotprod_int8, vxe_int8, vxe2_int8;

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

// For a runnable ISA, best first.
std::vector<const Int8Kernels*> int8_builds_of([[maybe_unused]] const std::string& isa) {
#if defined(__x86_64__)
  if (isa == "avx512") {
    if (__builtin_cpu_supports("avx512vnni")) return {&avx512_vnni_int8, &avx512_int8};
    return {&avx512_int8};
  }
  if (isa == "avx2") {
    constexpr int kAvxVnni = 4;  // Clang's __builtin_cpu_supports lacks it before version 18
    unsigned features, unused;
    if (__get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features >> kAvxVnni & 1)
      return {&avx2_vnni_int8, &avx2_int8};
    return {&avx2_int8};
  }
#elif defined(__aarch64__)
  if (isa == "neon") {
#if defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return {&neon_dotprod_int8, &neon_int8};
#elif defined(__ARM_FEATURE_DOTPROD)
    return {&neon_dotprod_int8, &neon_int8};
#endif
    return {&neon_int8};
  }
#elif defined(__s390x__)
  if (isa == "vxe2") return {&vxe2_int8};
  if (isa == "vxe") return {&vxe_int8};
#endif
  return {&scalar_int8};
}

std::atomic<const Kernels*> selected{runnable_builds().front()};
std::atomic<const Int8Kernels*> selected_int8{int8_builds_of(selected.load()->isa).front()};

}  // namespace

std::vector<std::string> runnable_isas() {
  std::vector<std::string> names;
  for (const Kernels* build : runnable_builds()) names.emplace_back(build->isa);
  return names;
}

void select_isa(const std::string& name) {
  for (const Kernels* build : runnable_builds()) {
    if (name != build->isa) continue;
    selected_int8.store(int8_builds_of(name).front());
    return selected.store(build);
  }
  throw std::invalid_argument("this CPU cannot run the '" + name + "' kernels");
}

const Kernels& kernels() { return *selected.load(); }

std::vector<std::string> runnable_int8_builds() {
  std::vector<std::string> names;
  for (const Int8Kernels* build : int8_builds_of(kernels().isa)) names.emplace_back(build->name);
  return names;
}

void select_int8_build(const std::string& name) {
  for (const Int8Kernels* build : int8_builds_of(kernels().isa))
    if (name == build->name) return selected_int8.store(build);
  throw std::invalid_argument("the selected ISA has no runnable build '" + name + "'");
}

const Int8Kernels& int8_kernels() { return *selected_int8.load(); }

}  // namespace zgrad
