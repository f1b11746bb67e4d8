// The width-one fallback, for any CPU. vector.h lists what an ISA header provides.
#pragma once

#include <cstdint>

namespace zgrad {
namespace {

constexpr int kLanes = 1;
constexpr int kTileRows = 4;
constexpr int kTileVectors = 4;

using Vec = float;
using Ints = int32_t;
using Bits = uint32_t;
using HalfBits = uint16_t;

// Two roundings: a true FMA is a slow library call on CPUs that lack the instruction.
inline Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
inline Vec sqrt(Vec x) { return __builtin_sqrtf(x); }
inline Vec load_first(const float* source, int) { return *source; }
inline void store_first(float* target, Vec x, int) { *target = x; }
inline void transpose(Vec (&)[kLanes]) {}

}  // namespace
}  // namespace zgrad
