// Checks for the plans that hide their intermediate results from those of underflow.h.
#include <algorithm>

#include "nnpa/routines/routines.h"

namespace zgrad::nnpa {

Step check_largest(int slot, float least, float most, std::string reason) {
  return [=](Run& run) {
    const float largest = magnitude(run.finished(slot).survey().greatest);
    if (largest > most || (largest > 0 && largest < least))
      throw Declined{Declined::kChoice, reason};
  };
}

Step check_rows(int slot, float least, bool may_be_zero, std::string reason) {
  return [=](Run& run) {
    const Tensor& x = run.finished(slot);
    const uint16_t* const peaks = x.row_peaks().data();
    const auto is_small = [&](uint16_t peak) {
      return peak ? magnitude(peak) < least : !may_be_zero;
    };
    if (std::any_of(peaks, peaks + x.elements() / x.sticks().dims[3], is_small))
      throw Declined{Declined::kChoice, reason};
  };
}

}  // namespace zgrad::nnpa
