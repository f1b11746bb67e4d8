#include "zdnn_sim/sticks.h"

#include <atomic>
#include <utility>

#include "kernels/parallel.h"
#include "zdnn_sim/dlfloat16.h"

namespace zdnn {
namespace {

using zgrad::divide_up;

constexpr int64_t kStickCells = 64, kPageSticks = 32;

// Calls convert(cells, offset, count) on every stick, in parallel: `count` of its cells belong to
// the dense elements from `offset` on, and the rest are padding. Returns whether any call did.
template <class Convert>
bool for_each_stick(const ZTensor& tensor, Convert convert) {
  const Descriptor& d = *tensor.transformed_desc;
  const int64_t across = divide_up(d.dim1, kStickCells), down = divide_up(d.dim2, kPageSticks);
  std::atomic<bool> any{false};
  zgrad::parallel_for(int64_t{d.dim4} * d.dim3 * down, kPageSticks * d.dim1, [&](int64_t band) {
    const int64_t matrix = band / down, i4 = matrix / d.dim3, i3 = matrix % d.dim3;
    bool found = false;
    for (int64_t stick = 0; stick < kPageSticks; ++stick) {
      const int64_t row = band % down * kPageSticks + stick;
      for (int64_t j = 0; j < across; ++j) {
        const int64_t outer = d.format == kKernel ? j * d.dim4 + i4 : i4 * across + j;
        const int64_t page = (outer * d.dim3 + i3) * down + band % down;
        found |= convert(
            static_cast<uint16_t*>(tensor.buffer) + (page * kPageSticks + stick) * kStickCells,
            (matrix * d.dim2 + row) * d.dim1 + j * kStickCells,
            row < d.dim2 ? zgrad::min(kStickCells, d.dim1 - j * kStickCells) : 0);
      }
    }
    if (found) any = true;
  });
  return any;
}

// The rows and columns that a stick holds.
std::pair<int64_t, int64_t> stick_shape(const Descriptor& d) {
  if (d.format == kWeights) return {2, kStickCells};
  return {1, d.type == kInt8 ? 2 * kStickCells : kStickCells};
}

void read_integers(const ZTensor& tensor, float* values) {
  const Descriptor& d = *tensor.transformed_desc;
  const int64_t rows = stick_shape(d).first, columns = stick_shape(d).second;
  const int64_t across = divide_up(d.dim1, columns);
  const int64_t down = zgrad::round_up(divide_up(d.dim2, rows), kPageSticks);
  zgrad::parallel_for(element_count(d) / d.dim1, d.dim1, [&](int64_t line) {
    const int64_t row = line % d.dim2, i3 = line / d.dim2 % d.dim3, i4 = line / d.dim2 / d.dim3;
    for (int64_t j = 0; j < across; ++j) {
      const int64_t stick = ((i4 * across + j) * d.dim3 + i3) * down + row / rows;
      const int8_t* cells = static_cast<int8_t*>(tensor.buffer) + stick * rows * columns;
      for (int64_t i = 0; i < zgrad::min(columns, d.dim1 - j * columns); ++i)
        values[line * d.dim1 + j * columns + i] = cells[i * rows + row % rows];
    }
  });
}

template <bool Saturate>
bool write(ZTensor& tensor, const float* values) {
  return for_each_stick(tensor, [=](uint16_t* cells, int64_t offset, int64_t count) {
    uint16_t ninf = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t code = encode(values[offset + i], Saturate);
      ninf |= is_ninf(code);
      cells[i] = big_endian(code);
    }
    std::fill(cells + count, cells + kStickCells, 0xffff);
    return ninf != 0;
  });
}

}  // namespace

uint64_t stick_bytes(const Descriptor& d) {
  const auto [rows, columns] = stick_shape(d);
  uint64_t bytes = kPageBytes;
  for (const uint64_t factor : {int64_t{d.dim4}, int64_t{d.dim3},
                                divide_up(d.dim2, rows * kPageSticks), divide_up(d.dim1, columns)})
    if (__builtin_mul_overflow(bytes, factor, &bytes)) return UINT64_MAX;
  return bytes;
}

bool write_sticks(ZTensor& tensor, const float* values, bool saturate) {
  return saturate ? write<true>(tensor, values) : write<false>(tensor, values);
}

bool read_sticks(const ZTensor& tensor, float* values) {
  if (tensor.transformed_desc->type == kInt8) return read_integers(tensor, values), false;
  return for_each_stick(tensor, [=](const uint16_t* cells, int64_t offset, int64_t count) {
    uint16_t ninf = 0;
    for (int64_t i = 0; i < count; ++i) {
      const uint16_t code = big_endian(cells[i]);
      ninf |= is_ninf(code);
      values[offset + i] = decode(code);
    }
    return ninf != 0;
  });
}

Values::Values(const Descriptor& shape)
    : count(element_count(shape)),
      data(static_cast<float*>(zgrad::allocate(count * sizeof(float)))) {}

Values::~Values() { zgrad::release(data, count * sizeof(float)); }

}  // namespace zdnn
