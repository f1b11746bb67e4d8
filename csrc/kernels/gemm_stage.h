// Turning stored factors into the 4-byte words that tiles multiply.
//
// A word is a float. But where the ISA has dot_pairs and the product is in bfloat16, it is a pair
// of neighbours along the depth, and an odd depth ends in a zero. Words always lie in arrays of
// float, so copies, transposes and tiles serve both kinds.
#pragma once

#include "kernels/formats.h"
#include "kernels/gemm_tile.h"

namespace zgrad {
namespace {

// Rows of consecutive words.
struct Rows {
  float* data;
  int64_t stride;
  float* operator[](int64_t row) const { return data + row * stride; }
  Rows from(int64_t row) const { return {(*this)[row], stride}; }
  Matrix matrix() const { return {data, stride, 1}; }
  Stored stored() const { return {data, stride, 1}; }
};

struct Staging {
  bool rounds;  // every value to bfloat16

  bool pairs() const { return kHasPairs && rounds; }
  int64_t words(int64_t depth) const { return pairs() ? (depth + 1) / 2 : depth; }

  // Whether the elements of `x` are words as they are.
  bool is_plain(const Stored& x) const { return x.format == Format::kFloat && !rounds; }

  // Whether the rows of x (count, depth) are consecutive words as they are.
  bool lies_along(const Stored& x, int64_t depth) const {
    if (x.column_stride != 1) return false;
    if (!pairs()) return is_plain(x);
    return x.format == Format::kBFloat16 && depth % 2 == 0 && x.row_stride % 2 == 0 &&
           reinterpret_cast<uintptr_t>(shorts_of(x)) % sizeof(float) == 0;
  }

  // out (count) = x's first row as floats, whatever the words are.
  ZGRAD_INLINE void expand(float* out, const Stored& x, int64_t count) const {
    if (is_plain(x) && x.column_stride == 1) return copy_row(out, floats_of(x), count);
    rounds ? expand_rounded_row(out, x, count) : expand_row(out, x, count);
  }

  // out (count, words(depth)) = x (count, depth)
  void copy_along(const Rows& out, const Stored& x, int64_t count, int64_t depth) const {
    for (int64_t r = 0; r < count; ++r) {
      if (pairs()) {
        Short* const row = reinterpret_cast<Short*>(out[r]);
        narrow_row(row, corner(x, r, 0), depth);
        if (depth % 2) row[depth] = 0;
      } else {
        expand(out[r], corner(x, r, 0), depth);
      }
    }
  }

  // out (words(depth), width) = x (depth, width), with zeros up to a whole vector.
  void copy_across(const Rows& out, const Stored& x, int64_t depth, int64_t width) const {
    for (int64_t p = 0; p < words(depth); ++p) {
      if (width % kLanes) store(out[p] + width / kLanes * kLanes, Vec{});
      if (pairs()) {
        interleave_rows(out[p], corner(x, 2 * p, 0), 2 * p + 1 < depth, width);
      } else {
        expand(out[p], corner(x, p, 0), width);
      }
    }
  }

  // These two give `x` itself if it will do, and otherwise copy it to `room`.
  Rows along(const Rows& room, const Stored& x, int64_t count, int64_t depth) const {
    if (lies_along(x, depth)) return in_place(x);
    copy_along(room, x, count, depth);
    return room;
  }

  Rows across(const Rows& room, const Stored& x, int64_t depth, int64_t width) const {
    if (is_plain(x) && x.column_stride == 1 && width % kLanes == 0) return in_place(x);
    copy_across(room, x, depth, width);
    return room;
  }

  // Only for reading.
  Rows in_place(const Stored& x) const {
    const void* first = pairs() ? static_cast<const void*>(shorts_of(x)) : floats_of(x);
    return {static_cast<float*>(const_cast<void*>(first)), x.row_stride / (pairs() ? 2 : 1)};
  }

 private:
  // out (width) = pairs of x's first row and, if it `has_second`, the next.
  static void interleave_rows(float* out, const Stored& x, bool has_second, int64_t width) {
    constexpr int64_t kPiece = 256;
    uint16_t first[kPiece], second[kPiece];
    if (!has_second) __builtin_memset(second, 0, sizeof second);
    for (int64_t j = 0; j < width; j += kPiece) {
      const int64_t count = min(kPiece, width - j);
      narrow_row(first, corner(x, 0, j), count);
      if (has_second) narrow_row(second, corner(x, 1, j), count);
      Short* const pairs = reinterpret_cast<Short*>(out + j);
      for (int64_t i = 0; i < count; ++i) {
        pairs[2 * i] = first[i];
        pairs[2 * i + 1] = second[i];
      }
    }
  }
};

}  // namespace
}  // namespace zgrad
