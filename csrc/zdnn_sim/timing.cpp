#include "zdnn_sim/timing.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <thread>

#include "zdnn_sim/machine.h"

namespace zdnn {
namespace {

double multiple_in_environment() {
  const char* const text = std::getenv("ZGRAD_SIM_HOLD");
  return text ? std::atof(text) : 0;
}

std::atomic<double> multiple{multiple_in_environment()};
std::atomic<uint64_t> modelled_picoseconds{0};

struct Fit {
  double microseconds, picoseconds_each;
};

// A function that has no published fit gets that of the one that it most resembles.
Fit fit_of(Function function, bool is_product) {
  const auto pick = [](Fit z16, Fit z17) { return machine().generation == 16 ? z16 : z17; };
  if (is_product) return pick({3.24, 1.248}, {1.83, 0.8906});
  switch (function) {
    case kMul:
    case kBatchNorm: return pick({2.06, 39.00}, {2.12, 17.13});
    case kDiv:
    case kSqrt:
    case kInvSqrt: return pick({4.27, 39.58}, {1.98, 29.43});
    case kRelu: return pick({1.22, 28.34}, {1.99, 23.13});
    case kTanh: return pick({3.17, 27.52}, {1.97, 17.90});
    case kSigmoid: return pick({4.55, 42.68}, {2.26, 37.64});
    case kExp: return pick({2.94, 30.31}, {2.09, 26.18});
    case kLog: return pick({1.93, 35.20}, {2.05, 31.12});
    case kSoftmax: return pick({38.2, 731.7}, {-1.66, 954.7});
    case kGelu: return {1.76, 35.75};
    default: return pick({2.13, 38.84}, {1.86, 19.09});
  }
}

double padded(uint64_t size, uint64_t unit) { return (size + unit - 1) / unit * unit; }

// As the fits count a tensor's elements, which is about twice each.
double work_of(const Descriptor& d) {
  return 1.0 * d.dim4 * d.dim3 * (padded(d.dim2, 2) + padded(d.dim2, 32)) * padded(d.dim1, 64);
}

double seconds_of(std::initializer_list<const ZTensor*> inputs, const Descriptor& out) {
  const Descriptor& first = *inputs.begin()[0]->transformed_desc;
  double depth = 0;
  if (current_function == kConvolution) {
    const Descriptor& filters = *inputs.begin()[1]->transformed_desc;
    depth = filters.dim4 * filters.dim3 * padded(filters.dim2, 64);
  } else if (current_function >= kMatmul && current_function <= kMatmulBroadcast1) {
    depth = padded(uint64_t{first.dim2} * first.dim1 / out.dim2, 64);  // transposed or not
  }
  const Fit fit = fit_of(current_function, depth > 0);
  const double work = depth > 0 ? work_of(out) * depth : work_of(first);
  return std::max(0.0, 1e-6 * fit.microseconds + 1e-12 * fit.picoseconds_each * work);
}

}  // namespace

Hold::Hold(std::initializer_list<const ZTensor*> inputs, const ZTensor& output) {
  const double seconds = seconds_of(inputs, *output.transformed_desc);
  modelled_picoseconds += static_cast<uint64_t>(1e12 * seconds);
  if (!(multiple > 0)) return;
  alone_.emplace();
  end_ = std::chrono::steady_clock::now() + std::chrono::duration_cast<std::chrono::nanoseconds>(
                                                std::chrono::duration<double>(multiple * seconds));
}

Hold::~Hold() {
  if (alone_) std::this_thread::sleep_until(end_);
}

// These are not in libzdnn.

ZDNN_API void zdnn_sim_hold(double times) { multiple = times; }

// Of all the ops so far, whether or not they were held.
ZDNN_API double zdnn_sim_modelled_seconds() { return 1e-12 * modelled_picoseconds; }

}  // namespace zdnn
