// The elementwise ops, softmax and matmul, on zgrad's own kernels. The device's error in exp, log
// and the like is not documented, and not modelled.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "zdnn_sim/execute.h"

namespace zdnn {
namespace {

void check_same_dims(const ZTensor* a, const ZTensor* b) {
  const Descriptor& d = shape_of(a);
  check_fatal(has_dims(b, d.dim4, d.dim3, d.dim2, d.dim1), "operands of different shapes");
}

void run_map(const char* name, const std::vector<float*>& in, const Values& out) {
  zgrad::Walk walk{2, {out.count, 1}, {}, {}};
  std::fill_n(walk.strides[0], zgrad::kMaxOperands, 1);
  *std::copy(in.begin(), in.end(), walk.data) = out.data;
  const auto named = [&](const zgrad::MapKernel& map) { return std::strcmp(map.name, name) == 0; };
  std::find_if(kernels().maps, kernels().maps + kernels().map_count, named)->run(walk);
}

template <class Compute>
Status elementwise(Function function, int format, Operands inputs, ZTensor* output,
                   Compute compute) {
  require_function(function, format);
  for (const ZTensor* input : inputs) check_same_dims(input, output);
  return execute(inputs, output, compute);
}

Status map(Function function, const char* name, Operands inputs, ZTensor* output) {
  return call([&] {
    return elementwise(function, 0, inputs, output,
                       [&](const auto& in, const Values& out) { run_map(name, in, out); });
  });
}

// out[i] = formula(i, column), for each element.
template <class Formula>
void fill(const Values& out, int64_t width, Formula formula) {
  zgrad::parallel_for(out.count / width, width, [&](int64_t row) {
    for (int64_t j = 0; j < width; ++j) out.data[row * width + j] = formula(row * width + j, j);
  });
}

Status rectify(const ZTensor* input, const float* clip, float slope, int format, ZTensor* output) {
  return call([&] {
    const float most = ceiling_of(clip);
    check(slope >= 0 && slope <= 1, kInvalidAdjustmentFactor);
    const float leak = rounded(slope);
    return elementwise(kRelu, format, {input}, output, [&](const auto& in, const Values& out) {
      fill(out, shape_of(input).dim1, [x = in[0], most, leak](int64_t i, int64_t) {
        return x[i] < 0 ? x[i] * leak + 0.0f : std::min(x[i], most);
      });
    });
  });
}

zgrad::Stored matrix_in(const float* values, const Descriptor& d, int64_t item, bool transposed) {
  const float* start = values + (d.dim4 == 1 ? 0 : item * d.dim2 * d.dim1);
  return transposed ? zgrad::Stored{start, 1, d.dim1} : zgrad::Stored{start, d.dim1, 1};
}

// The comparisons, from operation 1 on: >, >=, ==, !=, <=, <.
bool compare(float product, float c, uint32_t operation) {
  const bool outcomes[] = {product > c,  product >= c, product == c,
                           product != c, product <= c, product < c};
  return outcomes[operation - 1];
}

Status matmul(Function function, int format, const ZTensor* a, const ZTensor* b, const ZTensor* c,
              bool transpose_a, bool transpose_b, uint32_t operation, ZTensor* output,
              bool quantized = false) {
  const bool broadcasts = function != kMatmul;
  require_function(function, format || (broadcasts && operation != 0 && ZDNN_HAS_1_1));
  check(operation <= (broadcasts && !ZDNN_HAS_1_1 ? 0 : 6), kFunctionCode0);

  const Descriptor& d = shape_of(output);
  const uint32_t m = d.dim2, n = d.dim1, k = transpose_a ? shape_of(a).dim2 : shape_of(a).dim1;
  const uint32_t a_stack = function == kMatmulBroadcast1 ? 1 : d.dim4;
  const uint32_t b_stack = function == kMatmulBroadcast23 ? 1 : d.dim4;
  check_fatal(d.dim3 == 1 && has_dims(a, a_stack, 1, transpose_a ? k : m, transpose_a ? m : k) &&
                  has_dims(b, b_stack, 1, transpose_b ? n : k, transpose_b ? k : n) && c &&
                  has_dims(c, b_stack, 1, 1, n),
              "a matmul whose operands do not fit");

  const auto compute = [&](const auto& in, const Values& out) {
    const std::vector<float> zeros(operation ? n : 0);
    for (int64_t item = 0; item < d.dim4; ++item) {
      const auto* row = static_cast<const float*>(matrix_in(in[2], shape_of(c), item, false).data);
      float* const product = out.data + item * m * n;
      multiply({1, m, n, k, matrix_in(in[0], shape_of(a), item, transpose_a),
                matrix_in(in[1], shape_of(b), item, transpose_b), operation ? zeros.data() : row,
                product});
      for (int64_t i = 0; operation && i < int64_t{m} * n; ++i)
        product[i] = compare(rounded(product[i]), row[i % n], operation);
    }
  };
  return execute({a, b, c}, output, compute, nullptr, quantized);
}

// Library 1.1 tells the forms apart by the operands' stacks.
[[maybe_unused]] Function matmul_form(const ZTensor* a, const ZTensor* b) {
  const bool single_a = shape_of(a).dim4 == 1, single_b = shape_of(b).dim4 == 1;
  return single_a == single_b ? kMatmul : single_a ? kMatmulBroadcast1 : kMatmulBroadcast23;
}

}  // namespace

ZDNN_API Status zdnn_add(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kAdd, "add", {a, b}, out);
}
ZDNN_API Status zdnn_sub(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kSub, "sub", {a, b}, out);
}
ZDNN_API Status zdnn_mul(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kMul, "mul", {a, b}, out);
}
ZDNN_API Status zdnn_div(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kDiv, "div", {a, b}, out);
}
ZDNN_API Status zdnn_min(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kMin, "minimum", {a, b}, out);
}
ZDNN_API Status zdnn_max(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return map(kMax, "maximum", {a, b}, out);
}
ZDNN_API Status zdnn_log(const ZTensor* x, ZTensor* out) { return map(kLog, "log", {x}, out); }
ZDNN_API Status zdnn_exp(const ZTensor* x, ZTensor* out) { return map(kExp, "exp", {x}, out); }
ZDNN_API Status zdnn_tanh(const ZTensor* x, ZTensor* out) { return map(kTanh, "tanh", {x}, out); }
ZDNN_API Status zdnn_sigmoid(const ZTensor* x, ZTensor* out) {
  return map(kSigmoid, "sigmoid", {x}, out);
}

ZDNN_API Status zdnn_relu(const ZTensor* x, const float* clip, ZTensor* out) {
  return rectify(x, clip, 0, 0, out);
}

ZDNN_API Status zdnn_softmax(const ZTensor* x, void* save_area, uint32_t activation, ZTensor* out) {
  return call([&] {
    require_function(kSoftmax);
    check(reinterpret_cast<uintptr_t>(save_area) % kPageBytes == 0, kMisalignedSaveArea);
    check(shape_of(x).dim3 == 1, kFunctionCode0);
    check(activation <= 1, kFunctionCode1);
    if (save_area) std::memset(save_area, 0xff, 2 * kPageBytes);  // the device may use all of it
    const int64_t width = shape_of(x).dim1;
    return elementwise(kSoftmax, 0, {x}, out, [&](const auto& in, const Values& y) {
      kernels().softmax({y.count / width, width, activation == 1, in[0], nullptr, y.data});
    });
  });
}

// x * scale + shift, with one of each for every column.
ZDNN_API Status zdnn_batchnorm(const ZTensor* x, const ZTensor* scale, const ZTensor* shift,
                               ZTensor* out) {
  return call([&] {
    require_function(kBatchNorm);
    const uint32_t width = shape_of(x).dim1;
    check_same_dims(x, out);
    check_fatal(has_dims(scale, 1, 1, 1, width) && has_dims(shift, 1, 1, 1, width),
                "a batchnorm whose vectors do not fit");
    return execute({x, scale, shift}, out, [&](const auto& in, const Values& y) {
      fill(y, width,
           [x = in[0], a = in[1], b = in[2]](int64_t i, int64_t j) { return x[i] * a[j] + b[j]; });
    });
  });
}

ZDNN_API Status zdnn_matmul_op(const ZTensor* a, const ZTensor* b, const ZTensor* c,
                               uint32_t operation, ZTensor* out) {
  return call([&] { return matmul(kMatmul, 0, a, b, c, false, false, operation, out); });
}

ZDNN_API Status zdnn_matmul_bcast_op(const ZTensor* a, const ZTensor* b, const ZTensor* c,
                                     uint32_t operation, ZTensor* out) {
  const Function form = ZDNN_HAS_1_1 ? matmul_form(a, b) : kMatmulBroadcast23;
  return call([&] { return matmul(form, 0, a, b, c, false, false, operation, out); });
}

#if ZDNN_HAS_1_1
// Needs block format 1 even when it transposes nothing.
ZDNN_API Status zdnn_matmul_transpose_op(const ZTensor* a, const ZTensor* b, const ZTensor* c,
                                         bool transpose_a, bool transpose_b, uint32_t operation,
                                         ZTensor* out) {
  return call([&] {
    return matmul(matmul_form(a, b), 1, a, b, c, transpose_a, transpose_b, operation, out);
  });
}

// Only the form that leaves all of the work to the device: both factors hold integers, and the
// bias is added to their sums as it is.
ZDNN_API Status zdnn_quantized_matmul_op(const ZTensor* a, const ZTensor* b, const ZTensor* c,
                                         uint32_t operation, int8_t, int8_t, bool disable_clipping,
                                         bool dequantize, bool pre_computed, void*, ZTensor* out) {
  return call([&] {
    check(!pre_computed || b->offset == 0, kInvalidOffset);
    require_function(kMatmul, 1);
    check(a->rec_scale != 0 && b->rec_scale != 0 && out->rec_scale != 0, kFunctionCode2);
    check_fatal(!operation && disable_clipping && !dequantize && pre_computed &&
                    a->rec_scale == 1 && b->rec_scale == 1 && out->rec_scale == 1,
                "a form of quantized matmul that the simulator lacks");
    return matmul(matmul_form(a, b), 1, a, b, c, false, false, operation, out, true);
  });
}

// The distance between each row of `a` and that of `b`.
ZDNN_API Status zdnn_norm(const ZTensor* a, const ZTensor* b, ZTensor* out) {
  return call([&] {
    require_function(kNorm, 1);
    const Descriptor& d = shape_of(a);
    check_same_dims(a, b);
    check_fatal(d.dim3 == 1 && has_dims(out, d.dim4, 1, d.dim2, 1), "a norm that does not fit");
    return execute({a, b}, out, [&](const auto& in, const Values& y) {
      zgrad::parallel_for(y.count, d.dim1, [&](int64_t row) {
        double sum = 0;
        for (int64_t i = row * d.dim1; i < (row + 1) * d.dim1; ++i)
          sum += double{in[0][i] - in[1][i]} * (in[0][i] - in[1][i]);
        y.data[row] = static_cast<float>(std::sqrt(sum));
      });
    });
  });
}

ZDNN_API Status zdnn_sqrt(const ZTensor* x, ZTensor* out) { return map(kSqrt, "sqrt", {x}, out); }
ZDNN_API Status zdnn_gelu(const ZTensor* x, ZTensor* out) {
  return map(kGelu, "gelu_tanh", {x}, out);
}

ZDNN_API Status zdnn_leaky_relu(const ZTensor* x, const float* clip, float slope, ZTensor* out) {
  return rectify(x, clip, slope, 1, out);
}

ZDNN_API Status zdnn_invsqrt(const ZTensor* x, float epsilon, ZTensor* out) {
  return call([&] {
    check(!is_ninf(encode(epsilon)), kInvalidEpsilon);
    return elementwise(kInvSqrt, 0, {x}, out, [&](const auto& in, const Values& y) {
      fill(y, shape_of(x).dim1,
           [x = in[0], e = rounded(epsilon)](int64_t i, int64_t) { return x[i] + e; });
      run_map("rsqrt", {y.data}, y);
    });
  });
}
#endif

}  // namespace zdnn
