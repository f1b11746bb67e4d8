// Elementwise kernels on bfloat16. Pieces are widened, mapped and rounded within the first-level
// cache, so each operand crosses memory once, at two bytes an element.
#pragma once

#include "kernels/formats.h"
#include "kernels/walk.h"

namespace zgrad {
namespace {

class HalfMap {
 public:
  static constexpr int64_t kPiece = 1024;

  HalfMap(const Walk& walk, const HalfMapArgs& args)
      : walk_(walk), args_(args), kernel_(args.kernel) {}

  // Maps `rows` runs of `length` of a block, at most kPiece elements in all.
  void run(const Block& block, int64_t row, int64_t column, int64_t rows, int64_t length) {
    const int operands = kernel_.inputs + kernel_.outputs;
    Walk piece;
    piece.dims = 2;
    piece.shape[0] = length;
    piece.shape[1] = rows;
    int64_t starts[kMaxOperands];
    for (int i = 0; i < operands; ++i) {
      const int64_t step = walk_.strides[0][i], row_step = walk_.strides[1][i];
      starts[i] = block.offsets[i] + row * row_step + column * step;
      const bool is_half = args_.is_half[i];
      piece.data[i] = is_half ? wide_[i] : static_cast<float*>(walk_.data[i]) + starts[i];
      piece.strides[0][i] = is_half ? 1 : step;
      piece.strides[1][i] = is_half ? length : row_step;
      const Stored source{walk_.data[i], row_step, step, Format::kBFloat16, nullptr, starts[i]};
      if (is_half && i < kernel_.inputs) read_rows(wide_[i], length, source, rows, length);
    }
    for (int i = 0; rows == 1 && i < operands; ++i) fetch_run(i, starts[i] + length, length);
    kernel_.run(piece);
    for (int i = kernel_.inputs; i < operands; ++i)
      for (int64_t r = 0; args_.is_half[i] && r < rows; ++r)
        write_run(i, starts[i] + r * walk_.strides[1][i], wide_[i] + r * length, length);
  }

 private:
  // A piece is too short for the hardware to get ahead of it.
  ZGRAD_INLINE void fetch_run(int operand, int64_t start, int64_t length) const {
    if (walk_.strides[0][operand] != 1) return;
    const int64_t size = args_.is_half[operand] ? sizeof(Short) : sizeof(float);
    const uintptr_t first = reinterpret_cast<uintptr_t>(walk_.data[operand]) + start * size;
    for (int64_t byte = 0; byte < length * size; byte += kLineBytes)
      __builtin_prefetch(reinterpret_cast<const void*>(first + byte));
  }

  void write_run(int operand, int64_t start, const float* values, int64_t length) const {
    Short* const target = static_cast<Short*>(walk_.data[operand]) + start;
    const int64_t step = walk_.strides[0][operand];
    if (step == 1) return copy_row(target, values, length);
    Short narrow[kPiece];
    copy_row(narrow, values, length);
    for (int64_t i = 0; i < length; ++i) target[i * step] = narrow[i];
  }

  const Walk& walk_;
  const HalfMapArgs& args_;
  const MapKernel& kernel_;
  alignas(64) float wide_[kMaxOperands][kPiece];
};

inline void map_block(const Walk& walk, const HalfMapArgs& args, const Block& block) {
  HalfMap map(walk, args);
  const int64_t rows = max(1, HalfMap::kPiece / block.length);
  for (int64_t row = 0; row < block.rows; row += rows)
    for (int64_t column = 0; column < block.length; column += HalfMap::kPiece)
      map.run(block, row, column, min(rows, block.rows - row),
              min(HalfMap::kPiece, block.length - column));
}

template <int Operands = kMaxOperands>
void half_map(const Walk& walk, const HalfMapArgs& args) {
  if constexpr (Operands > 2) {
    if (args.kernel.inputs + args.kernel.outputs < Operands)
      return half_map<Operands - 1>(walk, args);
  }
  for_each_block<Operands>(walk, [&](const Block& block) { map_block(walk, args, block); });
}

}  // namespace
}  // namespace zgrad
