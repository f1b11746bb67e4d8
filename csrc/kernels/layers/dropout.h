// Dropout with a counter-based generator: an element's fate is a hash of the seed, its row and its
// column. So no mask is stored, and any thread, ISA or backend draws the same one.
// backends/kernels/random.py defines the hash.
#pragma once

#include "kernels/api.h"
#include "kernels/items.h"
#include "kernels/parallel.h"

namespace zgrad {
namespace {

class DropoutMask {
 public:
  explicit DropoutMask(const Dropout& dropout)
      : seed_(dropout.seed),
        threshold_(static_cast<uint32_t>(dropout.probability * (1 << 24) + 0.5)),
        gain_(dropout.probability < 1 ? 1 / (1 - dropout.probability) : 0) {}

  // SplitMix64, whose two halves key the columns' hash.
  uint64_t row_key(int64_t row) const {
    uint64_t key = seed_ + (static_cast<uint64_t>(row) + 1) * 0x9e3779b97f4a7c15u;
    key = (key ^ (key >> 30)) * 0xbf58476d1ce4e5b9u;
    key = (key ^ (key >> 27)) * 0x94d049bb133111ebu;
    return key ^ (key >> 31);
  }

  // Zero for a dropped element, 1 / (1 - probability) for a kept one.
  ZGRAD_INLINE Vec factor(Bits key_low, Bits key_high, Bits column) const {
    const Bits hash = mix(mix(column + key_low) ^ key_high);
    return hash >> 8 < threshold_ ? Vec{} : splat(gain_);
  }

 private:
  // MurmurHash3's finaliser.
  static ZGRAD_INLINE Bits mix(Bits x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }

  uint64_t seed_;
  uint32_t threshold_;  // of 2^24
  float gain_;
};

// Its own backward too: the same seed drops the same elements of the gradient.
void dropout(const DropoutArgs& args) {
  const DropoutMask mask(args.dropout);
  const int64_t pieces = divide_up(args.width, kTaskElements);  // of a row
  parallel_for(args.rows * pieces, 2 * min(args.width, kTaskElements), [&](int64_t item) {
    const int64_t row = item / pieces, start = item % pieces * kTaskElements;
    const uint64_t key = mask.row_key(row);
    const Bits key_low = splat_bits(static_cast<uint32_t>(key)), key_high = splat_bits(key >> 32);
    const auto drop = [=, count = min(kTaskElements, args.width - start)](const auto* x,
                                                                          auto* out) {
      for_each_vector(count, [=](int64_t i, auto part) {
        const Bits column = bit_cast<Bits>(lane_numbers()) + static_cast<uint32_t>(start + i);
        part.store(out + i, part.load(x + i) * mask.factor(key_low, key_high, column));
      });
    };
    with_items(drop, args.x + row * args.width + start, args.out + row * args.width + start);
  });
}

}  // namespace
}  // namespace zgrad
