// Loops over a row of floats or of bfloat16.
//
// A loop body is written once, over a `part` that is a Whole vector or the Tail of a row, so a
// row's last elements get the very same arithmetic as the others.
#pragma once

#include "simd/half.h"

namespace zgrad {
namespace {

// A bfloat16's bits. They may lie in a work area of floats.
struct __attribute__((may_alias)) Short {
  uint16_t bits;
};

struct Whole {
  static constexpr int count = kLanes;
  ZGRAD_INLINE Vec load(const float* source) const { return zgrad::load(source); }
  ZGRAD_INLINE Vec load(const Short* source) const {
    return BFloat16::widen(load_shorts(source, count));
  }
  ZGRAD_INLINE void store(float* target, Vec x) const { zgrad::store(target, x); }
  ZGRAD_INLINE void store(Short* target, Vec x) const {
    store_shorts(target, BFloat16::narrow(x), count);
  }
  ZGRAD_INLINE Vec pad(Vec x, float) const { return x; }
};

// AddressSanitizer does not see masked loads and stores, so it is shown their ends.
template <class Item>
ZGRAD_INLINE void show_ends([[maybe_unused]] const Item* row, [[maybe_unused]] int count) {
#ifdef __SANITIZE_ADDRESS__
  const volatile char* const bytes = reinterpret_cast<const char*>(row);
  [[maybe_unused]] const char first = bytes[0], last = bytes[count * sizeof(Item) - 1];
#endif
}

struct Tail {
  int count;
  ZGRAD_INLINE Vec load(const float* source) const {
    show_ends(source, count);
    return load_first(source, count);
  }
  ZGRAD_INLINE Vec load(const Short* source) const {
    show_ends(source, count);
    return BFloat16::widen(load_shorts(source, count));
  }
  ZGRAD_INLINE void store(float* target, Vec x) const {
    show_ends(target, count);
    store_first(target, x, count);
  }
  ZGRAD_INLINE void store(Short* target, Vec x) const {
    show_ends(target, count);
    store_shorts(target, BFloat16::narrow(x), count);
  }
  // Replaces the lanes past the row's end.
  ZGRAD_INLINE Vec pad(Vec x, float filler) const {
    return lane_numbers() < count ? x : splat(filler);
  }
};

// One element.
ZGRAD_INLINE float value_of(float x) { return x; }
ZGRAD_INLINE float value_of(Short x) { return bit_cast<float>(uint32_t{x.bits} << 16); }
ZGRAD_INLINE void assign(float& target, float x) { target = x; }
ZGRAD_INLINE void assign(Short& target, float x) {
  target.bits = x != x ? BFloat16::kNaNBits : round_off<16>(bit_cast<uint32_t>(x));
}

// Calls body(offset, part) across `length` elements.
template <class Body>
ZGRAD_INLINE __attribute__((flatten)) void for_each_vector(int64_t length, Body body) {
  int64_t i = 0;
  for (; i + kLanes <= length; i += kLanes) body(i, Whole{});
  if (kLanes > 1 && i < length) body(i, Tail{static_cast<int>(length - i)});
}

}  // namespace
}  // namespace zgrad
