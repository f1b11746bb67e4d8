// The device's layout. A stick is 64 cells along dim1, and a page is 32 sticks along dim2, so a
// tensor is the array (dim4, ceil(dim1 / 64), dim3, dim2 rounded up to 32, 64). In the kernel
// format, which holds a convolution's filters, the first two of those change places. A stick of
// 8-bit features is 128 cells. One of 8-bit weights is 64 cells of two rows, which alternate.
#pragma once

#include "zdnn_sim/zdnn.h"

namespace zdnn {

constexpr uint64_t kPageBytes = 4096;

// The buffer's size, or the largest number if that overflows.
uint64_t stick_bytes(const Descriptor& transformed);

inline int64_t element_count(const Descriptor& d) {
  return int64_t{d.dim4} * d.dim3 * d.dim2 * d.dim1;
}

// Convert from and to dense row-major floats, and return whether they met or made a NINF.
// Writing fills the padding with NINF, so that whoever reads it finds out.
bool write_sticks(ZTensor& tensor, const float* values, bool saturate = false);
bool read_sticks(const ZTensor& tensor, float* values);

// Uninitialised room for a tensor's values.
class Values {
 public:
  explicit Values(const Descriptor& shape);
  Values(const Values&) = delete;
  ~Values();

  const int64_t count;
  float* const data;
};

}  // namespace zdnn
