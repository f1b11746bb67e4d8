// Turning stored factors into the 4-byte words that tiles multiply.
//
// A word is a float. But where the ISA has dot_pairs and the product is in bfloat16, it is a pair
// of neighbours along the depth, and an odd depth ends in a zero. Words always lie in arrays of
// float, so copies, transposes and tiles serve both kinds.
#pragma once

#include "kernels/formats.h"
#include "kernels/gemm/tile.h"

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

  // out (count, depth) = x (count, depth) as floats, whatever the words are.
  void expand(const Rows& out, const Stored& x, int64_t count, int64_t depth) const {
    (rounds ? read_rows<true, float> : read_rows<false, float>)(out.data, out.stride, x, count,
                                                                depth);
  }

  // out (count, words(depth)) = x (count, depth)
  void copy_along(const Rows& out, const Stored& x, int64_t count, int64_t depth) const {
    if (!pairs()) return expand(out, x, count, depth);
    read_rows(reinterpret_cast<Short*>(out.data), 2 * out.stride, x, count, depth);
    for (int64_t r = 0; depth % 2 && r < count; ++r) reinterpret_cast<Short*>(out[r])[depth] = {};
  }

  // Calls body(get), where get(p, column, part) reads on along row `p` of the words of x (depth,
  // ...).
  template <class Body>
  ZGRAD_INLINE void with_words(const Stored& x, int64_t depth, Body body) const {
    if (!rounds) return with_reader(x, body);
    with_reader<true>(x, [=](auto get) {
      if constexpr (!kHasPairs) {
        body(get);
      } else {
        body([=](int64_t p, int64_t column, auto part) {
          return BFloat16::paired(get(2 * p, column, part),
                                  2 * p + 1 < depth ? get(2 * p + 1, column, part) : Vec{});
        });
      }
    });
  }

  // out (words(depth), width) = x (depth, width), with zeros up to a whole vector.
  void copy_across(Rows out, const Stored& x, int64_t depth, int64_t width) const {
    with_words(x, depth, [=, height = words(depth)](auto get) {
      for (int64_t p = 0; p < height; ++p)
        for_each_vector(width, [=](int64_t j, auto part) { store(out[p] + j, get(p, j, part)); });
    });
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
};

}  // namespace
}  // namespace zgrad
