#include "nnpa/underflow.h"

#include <algorithm>

#include "nnpa/calls.h"

namespace zgrad::nnpa {
namespace {

constexpr double kSmallest = 0x1p-31 * 513 / 512;
// From here up, losing a term below kSmallest is no worse than rounding.
constexpr double kSafe = kSmallest * 1024;

using Sizes = std::vector<uint16_t>;

void decline_if(bool underflowed) {
  if (underflowed) throw Declined{Declined::kChoice, "values are too small for DLFLOAT16"};
}

// Magnitudes apart from zero, or a huge one if there is none.
double least(const Tensor& x) { return magnitude(x.survey().least); }
double least(const Sizes& sizes) {
  uint16_t below = kNinf - 1;
  for (const uint16_t size : sizes) below = std::min<uint16_t>(below, size - 1);
  return magnitude(below + 1);
}

double greatest(const Tensor& x) { return magnitude(x.survey().greatest); }

bool has_zero(const Tensor& x) {
  return stick_kernels().has_wrong_zero(x.sticks(), Zeros::kNever, x.sticks(), x.sticks());
}

// A factor's peaks along the dimension that a product sums over.
struct Peaks {
  const Sizes& sizes;
  int64_t stride;  // from one matrix of the result to the next
};

Peaks peaks_of(const Tensor& x, bool of_rows) {
  const auto [stack, height, rows, columns] = x.sticks().dims;
  const Sizes& sizes = of_rows ? x.row_peaks() : x.column_peaks();
  return {sizes, stack == 1 ? 0 : of_rows ? rows : static_cast<int64_t>(sizes.size()) / stack};
}

// The greatest of the sizes that `group` gives each number below `groups`.
template <class Group>
Sizes greatest_by(const uint16_t* sizes, int64_t count, int64_t groups, Group group) {
  Sizes result(groups);
  for (int64_t i = 0; i < count; ++i) result[group(i)] = std::max(result[group(i)], sizes[i]);
  return result;
}

}  // namespace

void check_whole(const Tensor& operand) { decline_if(operand.is_lossy()); }

void check_elements(const Tensor& result, Zeros zeros, const Tensor& a, const Tensor& b) {
  decline_if(stick_kernels().has_wrong_zero(result.sticks(), zeros, a.sticks(), b.sticks()));
}

// Large matrices always have some tiny terms. Those matter only where no larger ones count.
void check_product(const Tensor& result, const Tensor& a, const Tensor& b, bool a_is_transposed,
                   bool b_is_transposed) {
  const bool is_lossy = a.is_lossy() || b.is_lossy();
  if (!is_lossy && least(a) * least(b) >= kSmallest) return;
  const Peaks rows = peaks_of(a, !a_is_transposed), columns = peaks_of(b, b_is_transposed);
  decline_if(least(rows.sizes) * least(columns.sizes) < kSafe);
  if (is_lossy) {
    const double factor = std::max(a.is_lossy() * greatest(b), b.is_lossy() * greatest(a));
    return decline_if(least(result) <= kSafe * factor || has_zero(result));
  }
  decline_if(stick_kernels().has_zero_product(result.sticks(), rows.sizes.data(), rows.stride,
                                              columns.sizes.data(), columns.stride));
}

void check_convolution(const Tensor& result, const Tensor& x, const Tensor& filters, bool relu) {
  if (least(x) * least(filters) >= kSmallest) return;
  const Sizes &pixels = x.row_peaks(), &taps = filters.column_peaks();
  const int64_t batch = x.sticks().dims[0], area = x.sticks().dims[1] * x.sticks().dims[2];
  const int64_t width = taps.size() / (filters.sticks().dims[0] * filters.sticks().dims[1]);
  const Sizes images =
      greatest_by(pixels.data(), batch * area, batch, [=](int64_t i) { return i / area; });
  const Sizes outputs =
      greatest_by(taps.data(), taps.size(), width, [=](int64_t i) { return i % width; });
  // After a ReLU, zeros say nothing, so every pixel must be large enough and not just every image.
  decline_if(least(relu ? pixels : images) * least(outputs) < kSafe);
  decline_if(!relu && has_zero(result));
}

void check_average(const Tensor& result, const Tensor& x, int64_t taps) {
  decline_if(least(x) < kSmallest * taps && has_zero(result));
}

}  // namespace zgrad::nnpa
