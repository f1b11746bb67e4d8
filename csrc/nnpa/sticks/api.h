// The kernels that read and write tensors in the NNPA's own layout and number format.
//
// A cell is one big-endian DLFLOAT16: a sign, 6 bits of exponent and 9 of fraction. A stick is 64
// cells of a row, and a page is the sticks of 32 rows. A cell's size is its code without the sign,
// so sizes are ordered as magnitudes are.
#pragma once

#include <cstdint>

#pragma GCC visibility push(default)
namespace zgrad::nnpa {

constexpr int64_t kStickCells = 64, kPageSticks = 32, kPageBytes = 4096;
constexpr uint16_t kNinf = 0x7fff;  // the size of infinity and NaN alike
constexpr int kMaxRowDims = 8;

struct Sticks {
  uint16_t* cells;
  int64_t dims[4];  // stack, height, rows and columns
  bool are_filters;
};

// kInt8 and kInt4 are the codes of kernels/stored_api.h.
enum class Element { kFloat, kBFloat16, kFloat16, kInt8, kInt4, kCell };

// A strided array, seen with a device tensor's four dimensions. Strides count elements.
struct HostView {
  void* data;
  Element element;
  const float* scales;  // of codes
  int64_t dims[4];
  int64_t column_stride;
  // Row (s, h, r) has the number (s * height + h) * pitch + r, which indexes these dimensions.
  int64_t pitch;
  int row_dims;
  int64_t row_sizes[kMaxRowDims], row_strides[kMaxRowDims];
};

// Pairs a tensor with the part of a view that starts at `origin`. Rows outside the view are zeros.
struct Transfer {
  Sticks sticks;
  HostView host;
  int64_t origin[4];
  float factor = 1;        // by which the values are multiplied on their way
  bool saturates = false;  // to the device: whether finite values stop at the largest
  bool adds = false;       // from the device: whether they are added to the host's
};

struct Survey {
  uint16_t least;  // size apart from zero; kNinf if there is none
  uint16_t greatest;
};

// Where a result may rightly be zero: nowhere, where an operand is, or where two are of one size.
enum class Zeros { kNever, kWithAFactor, kByCancelling };

// A factor's greatest sizes along the dimension that a product sums over.
struct Peaks {
  const uint16_t* sizes;
  int64_t stride;  // from one matrix of the product to the next
};

struct Position {
  int64_t matrix, row, column;
};

struct RoutineKernels;

struct StickKernels {
  const RoutineKernels* routines;
  const char* isa;
  // A value that became zero counts as size 1.
  Survey (*stick)(const Transfer&);
  void (*unstick)(const Transfer&);
  // The same, with dense floats in place of the cells.
  void (*gather)(const Transfer&, float* dense);
  void (*scatter)(const Transfer&, const float* dense);
  float (*largest_magnitude)(const HostView&);  // NaN if any is

  Survey (*survey)(const Sticks&);
  // The greatest sizes: (stack, height, rows), and (stack, height, columns in whole sticks).
  void (*row_peaks)(const Sticks&, uint16_t* peaks);
  void (*column_peaks)(const Sticks&, uint16_t* peaks);
  bool (*has_wrong_zero)(const Sticks& result, Zeros, const Sticks& a, const Sticks& b);
  // Counts the cells of at most `size`, and lists as many as there is room for. It passes over rows
  // and columns whose peak is zero, if it is given peaks.
  int64_t (*find_small)(const Sticks& result, uint16_t size, Peaks rows, Peaks columns,
                        Position* found, int64_t room);
};

// The build for the selected ISA.
const StickKernels& stick_kernels();

}  // namespace zgrad::nnpa
#pragma GCC visibility pop
