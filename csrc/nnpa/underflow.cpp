#include "nnpa/underflow.h"

#include <algorithm>
#include <memory>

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

// One of a product's, as lines along the dimension that it sums over.
struct Factor {
  const Tensor& tensor;
  bool by_rows;

  int64_t depth() const { return tensor.sticks().dims[by_rows ? 3 : 2]; }
  const Sizes& peak_sizes() const { return by_rows ? tensor.row_peaks() : tensor.column_peaks(); }

  Peaks peaks() const {
    const int64_t stack = tensor.sticks().dims[0];
    return {peak_sizes().data(),
            stack == 1 ? 0 : static_cast<int64_t>(peak_sizes().size()) / stack};
  }

  double at(int64_t matrix, int64_t line, int64_t i) const {
    if (tensor.sticks().dims[0] == 1) matrix = 0;
    return magnitude(by_rows ? tensor.size_at({matrix, line, i})
                             : tensor.size_at({matrix, i, line}));
  }
};

// The greatest size whose magnitude is at most `bound`.
uint16_t size_up_to(double bound) {
  uint16_t size = 0;
  for (uint16_t bit = 0x4000; bit; bit >>= 1)
    if (magnitude(size | bit) <= bound) size |= bit;
  return size;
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
  const Factor left{a, !a_is_transposed}, right{b, b_is_transposed};
  decline_if(least(left.peak_sizes()) * least(right.peak_sizes()) < kSafe);

  // What was lost can matter only to a result this small. A lost element may have met any other.
  const double doubtful = kSafe * std::max(a.is_lossy() * greatest(b), b.is_lossy() * greatest(a));
  // Most such results are large terms that cancel. Looking costs at most a term for each result.
  const int64_t room = 16 + result.elements() / left.depth();
  const std::unique_ptr<Position[]> found(new Position[room]);
  const int64_t count = stick_kernels().find_small(result.sticks(), size_up_to(doubtful),
                                                   is_lossy ? Peaks{} : left.peaks(), right.peaks(),
                                                   found.get(), room);
  decline_if(count > room);
  const double enough = std::max(doubtful, kSafe);
  std::for_each_n(found.get(), count, [&](const Position& p) {
    double terms = 0;
    for (int64_t i = 0; i < left.depth() && terms <= enough; ++i)
      terms += left.at(p.matrix, p.row, i) * right.at(p.matrix, p.column, i);
    decline_if(terms <= enough && (terms > 0 || is_lossy));
  });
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
