// Strided copies and half-precision casts. The walk's operands are the source and the target.
#pragma once

#include "kernels/transpose.h"
#include "kernels/walk.h"

namespace zgrad {
namespace {

// Calls body(source, target, length) on each run of the walk's innermost dimension.
template <class Source, class Target, class Body>
ZGRAD_INLINE void for_each_run(const Walk& walk, const Block& block, Body body) {
  const Source* source = static_cast<const Source*>(walk.data[0]) + block.offsets[0];
  Target* target = static_cast<Target*>(walk.data[1]) + block.offsets[1];
  for (int64_t row = 0; row < block.rows; ++row)
    body(source + row * walk.strides[1][0], target + row * walk.strides[1][1], block.length);
}

template <class Item>
void copy_items(const Walk& walk) {
  const int64_t from = walk.strides[0][0], to = walk.strides[0][1];
  for_each_block<2>(walk, [&](const Block& block) {
    if (sizeof(Item) == sizeof(float) && to == 1 && from > 1 && walk.strides[1][0] == 1) {
      return transpose_matrix(static_cast<float*>(walk.data[1]) + block.offsets[1],
                              walk.strides[1][1],
                              static_cast<const float*>(walk.data[0]) + block.offsets[0], from,
                              block.length, block.rows);
    }
    for_each_run<Item, Item>(walk, block, [&](const Item* source, Item* target, int64_t length) {
      if (from == 1 && to == 1) {
        __builtin_memmove(target, source, length * sizeof(Item));
      } else if (from == 0 && to == 1) {
        const Item value = *source;
        for (int64_t i = 0; i < length; ++i) target[i] = value;
      } else {
        for (int64_t i = 0; i < length; ++i) target[i * to] = source[i * from];
      }
    });
  });
}

void copy(const Walk& walk, int item_bytes) {
  switch (item_bytes) {
    case 1: return copy_items<uint8_t>(walk);
    case 2: return copy_items<uint16_t>(walk);
    case 4: return copy_items<uint32_t>(walk);
    case 8: return copy_items<uint64_t>(walk);
  }
}

// convert(source, target) takes a whole vector of consecutive items.
template <class Source, class Target, class Convert>
void cast_items(const Walk& walk, Convert convert) {
  const int64_t from = walk.strides[0][0], to = walk.strides[0][1];
  const auto run = [=](const Source* source, Target* target, int64_t length) {
    int64_t i = 0;
    if (from == 1 && to == 1)
      for (; i + kLanes <= length; i += kLanes) convert(source + i, target + i);
    for (; i < length; i += kLanes) {
      const int64_t count = min(kLanes, length - i);
      Source sources[kLanes] = {};
      Target targets[kLanes];
      for (int j = 0; j < count; ++j) sources[j] = source[(i + j) * from];
      convert(sources, targets);
      for (int j = 0; j < count; ++j) target[(i + j) * to] = targets[j];
    }
  };
  for_each_block<2>(walk,
                    [&](const Block& block) { for_each_run<Source, Target>(walk, block, run); });
}

template <class Half>
void narrow_to(const Walk& walk) {
  cast_items<float, uint16_t>(walk, [](const float* source, uint16_t* target) {
    store_shorts(target, Half::narrow(load(source)), kLanes);
  });
}

template <class Half>
void widen_from(const Walk& walk) {
  cast_items<uint16_t, float>(walk, [](const uint16_t* source, float* target) {
    store(target, Half::widen(load_shorts(source, kLanes)));
  });
}

void cast(const Walk& walk, Cast kind) {
  switch (kind) {
    case Cast::kFloatToFloat16: return narrow_to<Float16>(walk);
    case Cast::kFloat16ToFloat: return widen_from<Float16>(walk);
    case Cast::kFloatToBFloat16: return narrow_to<BFloat16>(walk);
    case Cast::kBFloat16ToFloat: return widen_from<BFloat16>(walk);
  }
}

}  // namespace
}  // namespace zgrad
