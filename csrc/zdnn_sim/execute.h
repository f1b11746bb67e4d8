// What the compute ops share. Each decodes its operands, computes in float32, and rounds the result
// to DLFLOAT16.
#pragma once

#include <deque>
#include <initializer_list>
#include <vector>

#include "kernels/parallel.h"
#include "runtime/isa.h"
#include "zdnn_sim/dlfloat16.h"
#include "zdnn_sim/machine.h"
#include "zdnn_sim/sticks.h"
#include "zdnn_sim/timing.h"

namespace zdnn {
namespace {

using Operands = std::initializer_list<const ZTensor*>;
using zgrad::kernels;

inline const Descriptor& shape_of(const ZTensor* tensor) { return *tensor->transformed_desc; }

inline bool has_dims(const ZTensor* tensor, uint32_t dim4, uint32_t dim3, uint32_t dim2,
                     uint32_t dim1) {
  const Descriptor& d = shape_of(tensor);
  return d.dim4 == dim4 && d.dim3 == dim3 && d.dim2 == dim2 && d.dim1 == dim1;
}

inline void check_operand(const ZTensor* tensor, Format format, Type type = kDLFloat16) {
  const Descriptor& d = shape_of(tensor);
  const uint32_t dims[] = {d.dim1, d.dim2, d.dim3, d.dim4};
  for (int i = 0; i < 4; ++i)
    check(dims[i] > 0 && dims[i] <= machine().max_dims[i], kExceedsMaxDim);
  check(stick_bytes(d) <= machine().max_bytes, kExceedsMaxSize);
  check(reinterpret_cast<uintptr_t>(tensor->buffer) % kPageBytes == 0, kMisalignedTensor);
  check_fatal(d.format == format && d.type == type, "an operand of the wrong format or type");
  check_fatal(tensor->buffer && tensor->buffer_size >= stick_bytes(d),
              "a buffer that is too small");
}

inline bool overlap(const ZTensor* a, const ZTensor* b) {
  const auto first = reinterpret_cast<uintptr_t>(a->buffer);
  const auto second = reinterpret_cast<uintptr_t>(b->buffer);
  return first < second + stick_bytes(shape_of(b)) && second < first + stick_bytes(shape_of(a));
}

// Calls compute(in, out) on dense values, once the shapes are known to agree. Of the inputs,
// only `filters` is in the kernel format. If it is `quantized`, the first two are 8-bit features
// and weights.
template <class Compute>
Status execute(Operands inputs, ZTensor* output, Compute compute, const ZTensor* filters = nullptr,
               bool quantized = false) {
  check_operand(output, kFeature);
  const Hold hold(inputs, *output);
  std::deque<Values> decoded;
  std::vector<float*> in;
  bool ninf = false;
  for (const ZTensor* input : inputs) {
    if (quantized && in.size() < 2)
      check_operand(input, in.empty() ? kFeature : kWeights, kInt8);
    else
      check_operand(input, input == filters ? kKernel : kFeature);
    check_fatal(input->is_transformed, "an input that was never filled");
    check_fatal(!overlap(input, output), "an output that overlaps an input");
    in.push_back(decoded.emplace_back(shape_of(input)).data);
    ninf |= read_sticks(*input, in.back());
  }
  const Values out(shape_of(output));
  compute(in, out);
  ninf |= write_sticks(*output, out.data);
  output->is_transformed = true;
  return ninf ? kRangeViolation : kOk;
}

inline void multiply_rounding_products(const zgrad::GemmArgs& args) {
  const auto *a = static_cast<const float*>(args.a.data),
             *b = static_cast<const float*>(args.b.data);
  zgrad::parallel_for(args.m, args.n * args.k, [&](int64_t i) {
    for (int64_t j = 0; j < args.n; ++j) {
      float sum = args.bias[j];
      for (int64_t p = 0; p < args.k; ++p)
        sum += rounded(a[i * args.a.row_stride + p * args.a.column_stride] *
                       b[p * args.b.row_stride + j * args.b.column_stride]);
      static_cast<float*>(args.out)[i * args.n + j] = sum;
    }
  });
}

inline void multiply(const zgrad::GemmArgs& args) {
  (machine().rounds_products ? multiply_rounding_products : kernels().gemm)(args);
}

// The most that a ReLU lets through.
inline float ceiling_of(const float* clip) {
  check(!clip || (*clip >= 0 && !is_ninf(encode(*clip))), kInvalidClippingValue);
  return clip && rounded(*clip) > 0 ? rounded(*clip) : zgrad::kInfinity;
}

}  // namespace
}  // namespace zdnn
