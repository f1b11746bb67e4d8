// One tensor in the device's layout.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include "nnpa/sticks/api.h"

namespace zgrad::nnpa {

using Dims = std::array<int64_t, 4>;  // stack, height, rows and columns

// How libzdnn is told of the host's data. These are its own numbers, and abi.py names them too.
enum class Layout : uint32_t {
  kRow = 0,
  kMatrix = 1,
  kStackedRows = 2,
  kStackedMatrices = 4,
  kImages = 8,
  kFilters = 11
};

struct Descriptor {
  uint32_t layout, format, type, dim4, dim3, dim2, dim1;
};

struct ZTensor {
  Descriptor *before, *after;
  uint64_t buffer_size;
  void* buffer;
  bool is_transformed;
  char reserved[3];
  float rec_scale, offset;
  char reserved2[20];
};

// The addresses of libzdnn's conversions, if those must be used because ours differ. Else zeros.
struct Converter {
  uintptr_t stick = 0, unstick = 0;
};

// Memory from zgrad's allocator that starts at a page.
class Pages {
 public:
  explicit Pages(int64_t bytes);
  Pages(const Pages&) = delete;
  ~Pages();
  void* data() const;

 private:
  int64_t bytes_;
  void* block_;
};

// Once it has been filled, by a conversion or as a call's result, any thread may read it.
class Tensor {
 public:
  Tensor(Dims dims, Layout layout);

  // These fill in `transfer.sticks`. Only libzdnn's conversions throw Declined.
  void stick(Transfer transfer, Converter converter);
  void unstick(Transfer transfer, Converter converter) const;

  // The same by our own kernels, for what is no part of a step's traffic.
  void encode(Transfer transfer);
  void decode(Transfer transfer) const;

  // Fills it from a tensor whose matrices are the transposes of its own.
  void transpose(const Tensor& source);

  // Fills each row of its matrices from a row of the same width.
  struct Row {
    const Tensor* tensor;
    int64_t matrix, row;
  };
  void copy_rows(const std::function<Row(int64_t matrix, int64_t row)>& source_of);

  const Sticks& sticks() const { return sticks_; }
  int64_t elements() const;
  uint16_t size_at(Position position) const;  // of a stack of matrices

  // These are worked out once, so ask only after it has been filled for the last time.
  Survey survey() const;
  const std::vector<uint16_t>& row_peaks() const;
  const std::vector<uint16_t>& column_peaks() const;

  bool is_lossy() const { return is_lossy_; }  // whether a conversion turned any value into zero
  bool has_ninf() const { return has_ninf_; }  // whether one met a value beyond the range

  Descriptor before, after;
  ZTensor handle;

 private:
  void note(Survey survey);
  uint16_t* cell(Position position) const;

  const Pages pages_;
  const Sticks sticks_;
  bool is_lossy_ = false, has_ninf_ = false;
  mutable std::mutex mutex_;
  mutable std::optional<Survey> survey_;
  mutable std::vector<uint16_t> row_peaks_, column_peaks_;
};

// The magnitude of a size.
float magnitude(uint16_t size);

}  // namespace zgrad::nnpa
