#include "nnpa/tensor.h"

#include <algorithm>
#include <cstring>

#include "nnpa/calls.h"
#include "nnpa/traffic.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace zgrad::nnpa {
namespace {

constexpr uint32_t kFeatureFormat = 0, kKernelFormat = 1, kDLFloat16 = 0, kFloat32 = 255;

int64_t padded(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

int64_t bytes_of(Dims dims) {
  return 2 * dims[0] * dims[1] * padded(dims[2], kPageSticks) * padded(dims[3], kStickCells);
}

Descriptor described(Layout layout, uint32_t format, uint32_t type, Dims dims) {
  const auto dim = [&](int i) { return static_cast<uint32_t>(dims[i]); };
  return {static_cast<uint32_t>(layout), format, type, dim(0), dim(1), dim(2), dim(3)};
}

// A layout of fewer than four dimensions uses the last ones.
Dims on_host(Dims dims, Layout layout) {
  if (layout == Layout::kStackedRows) return {1, 1, dims[0], dims[3]};
  return layout == Layout::kStackedMatrices ? Dims{1, dims[0], dims[2], dims[3]} : dims;
}

}  // namespace

Pages::Pages(int64_t bytes) : bytes_(bytes + kPageBytes), block_(allocate(bytes_)) {}
Pages::~Pages() { release(block_, bytes_); }
void* Pages::data() const {
  return static_cast<char*>(block_) + -reinterpret_cast<uintptr_t>(block_) % kPageBytes;
}

Tensor::Tensor(Dims dims, Layout layout)
    : before(described(layout, kFeatureFormat, kFloat32, on_host(dims, layout))),
      after(layout == Layout::kFilters
                ? described(layout, kKernelFormat, kDLFloat16, dims)
                : described(Layout::kImages, kFeatureFormat, kDLFloat16, dims)),
      pages_(bytes_of(dims)),
      sticks_{static_cast<uint16_t*>(pages_.data()),
              {dims[0], dims[1], dims[2], dims[3]},
              layout == Layout::kFilters} {
  handle = {&before, &after, static_cast<uint64_t>(bytes_of(dims)), sticks_.cells, false, {}, 0,
            0,       {}};
}

int64_t Tensor::elements() const {
  return sticks_.dims[0] * sticks_.dims[1] * sticks_.dims[2] * sticks_.dims[3];
}

uint16_t* Tensor::cell(Position p) const {
  const int64_t rows = padded(sticks_.dims[2], kPageSticks);
  const int64_t across = padded(sticks_.dims[3], kStickCells) / kStickCells;
  const int64_t stick = (p.matrix * across + p.column / kStickCells) * rows + p.row;
  return sticks_.cells + stick * kStickCells + p.column % kStickCells;
}

uint16_t Tensor::size_at(Position position) const {
  const auto* bytes = reinterpret_cast<const uint8_t*>(cell(position));
  return (bytes[0] << 8 | bytes[1]) & kNinf;
}

void Tensor::note(Survey survey) {
  survey_ = survey;
  row_peaks_.clear();
  column_peaks_.clear();
  is_lossy_ = survey.least == 1;
  has_ninf_ = survey.greatest == kNinf;
  handle.is_transformed = true;
}

void Tensor::encode(Transfer transfer) {
  transfer.sticks = sticks_;
  note(stick_kernels().stick(transfer));
}

void Tensor::decode(Transfer transfer) const {
  transfer.sticks = sticks_;
  stick_kernels().unstick(transfer);
}

void Tensor::stick(Transfer transfer, Converter converter) {
  transfer.sticks = sticks_;
  traffic.bytes_in += 2 * elements();
  // Ours runs in any case: it finds what was lost, and what libzdnn would print a complaint about.
  encode(transfer);
  if (!converter.stick || has_ninf_) return;
  const Pages dense(elements() * sizeof(float));
  stick_kernels().gather(transfer, static_cast<float*>(dense.data()));
  handle.is_transformed = false;
  const auto function = reinterpret_cast<uint32_t (*)(ZTensor*, ...)>(converter.stick);
  check_status(function(&handle, dense.data()), "zdnn_transform_ztensor");
}

void Tensor::unstick(Transfer transfer, Converter converter) const {
  transfer.sticks = sticks_;
  traffic.bytes_out += 2 * elements();
  if (!converter.unstick) return decode(transfer);
  const Pages dense(elements() * sizeof(float));
  const auto function = reinterpret_cast<uint32_t (*)(const ZTensor*, void*)>(converter.unstick);
  check_status(function(&handle, dense.data()), "zdnn_transform_origtensor");
  stick_kernels().scatter(transfer, static_cast<const float*>(dense.data()));
}

void Tensor::transpose(const Tensor& source) {
  const auto [stack, height, rows, columns] = sticks_.dims;
  // Our rows are the source's columns: 64 side by side, and then the next slab of sticks.
  const int64_t pitch = padded(rows, kStickCells);
  const int64_t slab = padded(columns, kPageSticks) * kStickCells;
  const HostView cells{source.sticks_.cells,
                       Element::kCell,
                       nullptr,
                       {stack, height, rows, columns},
                       kStickCells,
                       pitch,
                       2,
                       {stack * pitch / kStickCells, kStickCells},
                       {slab, 1}};
  traffic.bytes_rearranged += 2 * elements();
  encode({{}, cells, {}});
  is_lossy_ = source.is_lossy_;
}

void Tensor::copy_rows(const std::function<Row(int64_t, int64_t)>& source_of) {
  const int64_t rows = sticks_.dims[2], bands = padded(rows, kPageSticks) / kPageSticks;
  std::atomic<bool> is_lossy{false}, has_ninf{false};
  const auto copy_band = [&](int64_t band) {
    const int64_t matrix = band / bands, first = band % bands * kPageSticks;
    for (int64_t row = first; row < std::min(rows, first + kPageSticks); ++row) {
      const Row from = source_of(matrix, row);
      if (from.tensor->is_lossy_) is_lossy = true;
      if (from.tensor->has_ninf_) has_ninf = true;
      for (int64_t column = 0; column < sticks_.dims[3]; column += kStickCells)
        std::memcpy(cell({matrix, row, column}), from.tensor->cell({from.matrix, from.row, column}),
                    2 * kStickCells);
    }
  };
  run_tasks(
      sticks_.dims[0] * bands,
      [](const void* body, int64_t band) { (*static_cast<decltype(&copy_band)>(body))(band); },
      &copy_band);
  traffic.bytes_rearranged += 2 * elements();
  is_lossy_ = is_lossy;
  has_ninf_ = has_ninf;
  handle.is_transformed = true;
}

Survey Tensor::survey() const {
  const std::lock_guard lock(mutex_);
  if (!survey_) survey_ = stick_kernels().survey(sticks_);
  return *survey_;
}

const std::vector<uint16_t>& Tensor::row_peaks() const {
  const std::lock_guard lock(mutex_);
  if (row_peaks_.empty()) {
    row_peaks_.resize(elements() / sticks_.dims[3]);
    stick_kernels().row_peaks(sticks_, row_peaks_.data());
  }
  return row_peaks_;
}

const std::vector<uint16_t>& Tensor::column_peaks() const {
  const std::lock_guard lock(mutex_);
  if (column_peaks_.empty()) {
    column_peaks_.resize(sticks_.dims[0] * sticks_.dims[1] * padded(sticks_.dims[3], kStickCells));
    stick_kernels().column_peaks(sticks_, column_peaks_.data());
  }
  return column_peaks_;
}

float magnitude(uint16_t size) {
  const uint32_t bits = size == 0 ? 0 : (size + ((127u - 31) << 9)) << 14;
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace zgrad::nnpa
