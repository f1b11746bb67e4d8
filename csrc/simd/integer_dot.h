// Dot products of 8-bit codes, in the best form that the build's flags allow. Every form is exact.
//
// A lane holds a word of four codes, each as code + 128. A form multiplies a word in kParts parts:
// the sum over them of dot(left_part(a), right_part(b)) is that of a's codes times b's, with
// kRightExcess added to each of b's. Sums wrap around.
#pragma once

#include "simd/vector.h"

namespace zgrad {
namespace {

constexpr uint32_t kZeroCodes = 0x80808080u;

#if !defined(ZGRAD_IS_SCALAR) && \
    (defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD))

constexpr int kParts = 1;
ZGRAD_INLINE Bits left_part(Bits word, int) { return word ^ kZeroCodes; }

#if defined(__aarch64__)
constexpr uint32_t kRightExcess = 0;
ZGRAD_INLINE Bits right_part(Bits word, int) { return word ^ kZeroCodes; }
ZGRAD_INLINE Bits dot(Bits left, Bits right, Bits sum) {
  return (Bits)vdotq_s32((int32x4_t)sum, (int8x16_t)right, (int8x16_t)left);
}
#else
constexpr uint32_t kRightExcess = 128;
ZGRAD_INLINE Bits right_part(Bits word, int) { return word; }
// Around the intrinsic, GCC 12 copies and spills the sums. Assemblers default to AVX-512's
// encoding.
ZGRAD_INLINE Bits dot(Bits left, Bits right, Bits sum) {
#if defined(__AVX512VNNI__)
  asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(right), "v"(left));
#else
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(right), "x"(left));
#endif
  return sum;
}
#endif

#elif !defined(ZGRAD_IS_SCALAR) && defined(__AVX2__)

// x86 also has a product of bytes without VNNI, but its sums saturate. So widen to 16 bits.
using Halves = uint16_t __attribute__((vector_size(sizeof(Bits))));
constexpr int kParts = 2;
constexpr uint32_t kRightExcess = 128;
ZGRAD_INLINE Bits right_part(Bits word, int part) {
  return (Bits)(part ? (Halves)word >> 8 : (Halves)word & 255);
}
ZGRAD_INLINE Bits left_part(Bits word, int part) {
  return (Bits)((Halves)right_part(word, part) - 128);
}
// As one statement, so that the compiler cannot hold several products at once, and spill the sums.
ZGRAD_INLINE Bits dot(Bits left, Bits right, Bits sum) {
  Bits products;
  asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
      : "+v"(sum), "=&v"(products)
      : "v"(right), "v"(left));
  return sum;
}

#else

constexpr int kParts = 4;
constexpr uint32_t kRightExcess = 128;
ZGRAD_INLINE Bits right_part(Bits word, int part) { return word >> 8 * part & 255u; }
ZGRAD_INLINE Bits left_part(Bits word, int part) { return right_part(word, part) - 128u; }
ZGRAD_INLINE Bits dot(Bits left, Bits right, Bits sum) { return sum + left * right; }

#endif

ZGRAD_INLINE Bits load_words(const void* source) {
  Bits words;
  __builtin_memcpy(&words, source, sizeof words);
  return words;
}

ZGRAD_INLINE void store_words(void* target, Bits words) {
  __builtin_memcpy(target, &words, sizeof words);
}

}  // namespace
}  // namespace zgrad
