// Queries about the machine and the library, and the simulator's own controls.
#include "zdnn_sim/machine.h"

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "zdnn_sim/timing.h"

namespace zdnn {
namespace {

Machine machine_of(int generation) {
  constexpr uint64_t kMaxBytes = uint64_t{1} << 32;
  if (generation < 16) return {generation, {}, 0, false};
  if (generation == 16) return {16, {32768, 32768, 32768, 32768}, kMaxBytes, false};
  return {17, {2097152, 1048576, 32768, 32768}, kMaxBytes, false};
}

Machine current = machine_of(ZDNN_SIM_GENERATION);
uint32_t library_version = ZDNN_SIM_LIBRARY;
std::atomic<uint64_t> fatal_calls{0};
std::atomic<int64_t> calls_until_failure{-1};
std::atomic<uint32_t> planned_failure{kOk};

bool is_among(int value, std::initializer_list<int> values) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

template <class Predicate>
bool holds_for_all(int count, va_list values, Predicate holds) {
  for (int i = 0; i < count; ++i)
    if (!holds(va_arg(values, int))) return false;
  return true;
}

// Whether every bit of `mask` is among those that this generation sets.
bool has_bits(uint32_t mask, uint32_t on_z16, uint32_t on_z17) {
  const uint32_t installed = current.generation < 16    ? 0
                             : current.generation == 16 ? on_z16
                                                        : on_z17;
  return (mask & ~installed) == 0;
}

}  // namespace

bool Machine::has_function(int code) const {
  if (generation >= 17 && is_among(code, {34, 35, 53, 65, 66, 67, 115, 240, 241})) return true;
  return generation >= 16 && is_among(code, {0,  16, 17, 18, 19, 20, 21, 32,  33,  49, 50,
                                             51, 52, 64, 80, 81, 96, 97, 112, 113, 114});
}

const Machine& machine() { return current; }

void check_fatal(bool holds, const char* fault) {
  if (holds) return;
  std::fprintf(stderr, "zdnn simulator: fatal on the device: %s\n", fault);
  ++fatal_calls;
  throw kFatal;
}

void require_function(Function function, int format) {
  check_fatal(current.generation >= 16, "an NNPA instruction on a machine without the facility");
  check(current.has_function(function) && current.has_format(format), kUnavailableFunction);
  current_function = function;
}

void count_call() {
  if (calls_until_failure >= 0 && calls_until_failure-- == 0)
    throw static_cast<Status>(planned_failure.load());
}

ZDNN_API void zdnn_init() {}
ZDNN_API Status zdnn_refresh_nnpa_query_result() {
  return current.generation >= 16 ? kOk : kUnavailableFunction;
}
ZDNN_API bool zdnn_is_nnpa_installed() { return current.generation >= 16; }
ZDNN_API uint32_t zdnn_get_library_version() { return library_version; }
ZDNN_API const char* zdnn_get_library_version_str() {
  return ZDNN_HAS_1_1 ? "1.1.2-simulator" : "1.0.1-simulator";
}

ZDNN_API uint32_t zdnn_get_max_runnable_version() {
  if (current.generation < 16) return 0;
  return ZDNN_HAS_1_1 && current.generation >= 17 ? 0x0101ff : 0x0100ff;
}

ZDNN_API bool zdnn_is_version_runnable(uint32_t version) {
  return version >> 16 == 1 && version <= zdnn_get_max_runnable_version();
}

// The smallest of the limits, so it stays at 32768 on z17.
ZDNN_API uint32_t zdnn_get_nnpa_max_dim_idx_size() {
  return *std::min_element(current.max_dims, current.max_dims + 4);
}

ZDNN_API uint64_t zdnn_get_nnpa_max_tensor_size() { return current.max_bytes; }

#if ZDNN_HAS_1_1
ZDNN_API uint32_t zdnn_get_max_for_dim(uint8_t dimension) {
  return dimension >= 1 && dimension <= 4 ? current.max_dims[dimension - 1] : 0;
}
#endif

ZDNN_API bool zdnn_is_nnpa_function_installed(int count, ...) {
  va_list codes;
  va_start(codes, count);
  const bool all = holds_for_all(count, codes, [](int code) { return current.has_function(code); });
  va_end(codes);
  return all;
}

ZDNN_API bool zdnn_is_nnpa_parmblk_fmt_installed(int count, ...) {
  va_list formats;
  va_start(formats, count);
  const bool all = holds_for_all(count, formats, [](int n) { return current.has_format(n); });
  va_end(formats);
  return all;
}

ZDNN_API bool zdnn_is_nnpa_datatype_installed(uint16_t mask) {
  return has_bits(mask, 0x8000, 0x82a0);
}
ZDNN_API bool zdnn_is_nnpa_layout_fmt_installed(uint32_t mask) {
  return has_bits(mask, 0xc0000000, 0xe0000001);
}
ZDNN_API bool zdnn_is_nnpa_conversion_installed(Type type, uint16_t mask) {
  return type == kDLFloat16 && has_bits(mask, 0x6000, 0x6000);
}

ZDNN_API const char* zdnn_get_status_message(Status status) {
  switch (status) {
    case kOk: return "success";
    case kRangeViolation: return "a value is outside the range of DLFLOAT16";
    case kConvertFailure: return "a value cannot be converted";
    case kInvalidState: return "the tensor is in the wrong state";
    case kUnavailableFunction: return "this machine lacks the function";
    case kFatal: return "the call would have been fatal on the device";
    default: return status >> 16 == 4 ? "a parameter is invalid" : "the call was refused";
  }
}

// What follows is not in libzdnn. Change the machine only while no other call is running.

ZDNN_API void zdnn_sim_set_generation(int generation) { current = machine_of(generation); }

// Only the number that it reports.
ZDNN_API void zdnn_sim_set_library_version(uint32_t version) { library_version = version; }

ZDNN_API void zdnn_sim_set_limits(uint32_t max_dim, uint64_t max_bytes) {
  std::fill_n(current.max_dims, 4, max_dim);
  current.max_bytes = max_bytes;
}

// How the device sums is not documented. By default the simulator sums exact products in float32.
ZDNN_API void zdnn_sim_round_products(bool rounds) { current.rounds_products = rounds; }

// After `calls` more conversions or ops, the next returns `status` and does nothing.
ZDNN_API void zdnn_sim_fail_after(int64_t calls, Status status) {
  planned_failure = status;
  calls_until_failure = calls;
}

ZDNN_API uint64_t zdnn_sim_fatal_calls() { return fatal_calls; }

}  // namespace zdnn
