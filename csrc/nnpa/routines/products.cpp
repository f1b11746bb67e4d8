// z17's 8-bit matmul, and the joining of a recurrent layer's gates.
#include <algorithm>

#include "nnpa/routines/routines.h"
#include "runtime/isa.h"

namespace zgrad::nnpa {
namespace {

constexpr uint32_t kInt8Type = 8, kWeightsFormat = 2;
constexpr int64_t kSpanWords = kSpan / kWordCodes;

// One span of a factor, with a scale of one. Its memory is that of a tensor of pairs of codes.
std::shared_ptr<Tensor> packed_span(const RoundedRows& x, int64_t first_word, bool is_right) {
  const int64_t pairs = 2 * std::min(kSpanWords, x.words - first_word);
  const auto tensor = std::make_shared<Tensor>(
      is_right ? Dims{1, 1, pairs, x.rows} : Dims{1, 1, x.rows, pairs}, Layout::kMatrix);
  const RoutineKernels& kernels = *stick_kernels().routines;
  (is_right ? kernels.pack_right : kernels.pack_left)(x, first_word, tensor->sticks());
  (is_right ? tensor->after.dim2 : tensor->after.dim1) *= 2;
  if (is_right) tensor->after.format = kWeightsFormat;
  tensor->after.type = kInt8Type;
  tensor->handle.rec_scale = 1;
  tensor->handle.is_transformed = true;
  traffic.bytes_in += 2 * tensor->elements();
  return tensor;
}

std::vector<std::shared_ptr<Tensor>> packed(Run& run, const RoundedRows& x, bool is_right) {
  const Converting converting(kStick, run.is_backward());
  ++run.counts().uploads;
  std::vector<std::shared_ptr<Tensor>> spans;
  for (int64_t word = 0; word < x.words; word += kSpanWords)
    spans.push_back(packed_span(x, word, is_right));
  return spans;
}

}  // namespace

// The device sums each span's products of codes. The scales differ from row to row and from column
// to column, which it cannot express, so the cores apply them while they convert those sums.
Step int8_linear(Int8Problem p) {
  const int64_t words = (p.depth + kRotated - 1) / kRotated * kRotated / kWordCodes;
  const int64_t spans = (p.depth + kSpan - 1) / kSpan;
  const auto tiling = std::make_shared<Tiling>();
  tiling->key = "codes " + std::to_string(words) + " " + std::to_string(p.columns);
  return [=](Run& run) {
    const auto floats = [&](int argument) {
      return argument < 0 ? nullptr : reinterpret_cast<float*>(run.host(argument));
    };
    const RoundedRows weight{p.columns, p.depth, words,
                             reinterpret_cast<uint32_t*>(run.host(p.codes)), floats(p.scales)};
    std::shared_ptr<Form> right = run.residence_of(p.codes).find(tiling->key, weight.codes);
    if (!right) {
      right.reset(new Form{tiling, weight.codes});
      right->tiles = packed(run, weight, true);
      run.residence_of(p.codes).keep(right);
    }

    const int64_t code_bytes = (p.rows + kPanelRows) * words * sizeof(uint32_t);
    const RoundedRows x{p.rows, p.depth, words, static_cast<uint32_t*>(run.work_area(code_bytes)),
                        static_cast<float*>(run.work_area(spans * p.rows * sizeof(float)))};
    int8_kernels().round_rows({floats(p.x), p.x_strides[0], p.x_strides[1]}, floats(p.gains), x);
    const auto left = packed(run, x, false);

    Tensor zeros({1, 1, 1, p.columns}, Layout::kRow);
    fill_with_zeros(zeros);
    std::vector<std::unique_ptr<Tensor>> sums;  // all of them, before `out` is written
    for (int64_t i = 0; i < spans; ++i) {
      Tensor& sum = *sums.emplace_back(new Tensor({1, 1, p.rows, p.columns}, Layout::kMatrix));
      sum.handle.rec_scale = 1;
      // Add the bias as it is, and neither clip nor dequantize.
      run.calls().wait(run.calls().start(
          p.matmul, {&left[i]->handle, &right->tiles[i]->handle, &zeros.handle, 0u, uint32_t(-127),
                     127u, 1u, 0u, 1u, nullptr, &sum.handle}));
    }

    const Converting converting(kUnstick, run.is_backward());
    ++run.counts().downloads;
    float* const out = floats(p.out);
    for (int64_t i = 0; i < spans; ++i) {
      const float* const addend = i ? out : floats(p.addend);
      stick_kernels().routines->add_scaled({sums[i]->sticks(), x.scales + i * p.rows,
                                            weight.scales + i * p.columns, addend,
                                            addend == out ? p.columns : 0, out});
      traffic.bytes_out += 2 * sums[i]->elements();
    }
    run.residence_of(p.out).forget();
  };
}

Step join_columns(std::vector<int> parts, int whole) {
  return [=](Run& run) {
    Tensor& joined = run.tile(whole);
    fill_with_zeros(joined);
    const int64_t step = joined.sticks().dims[3] / parts.size();
    for (size_t i = 0; i < parts.size(); ++i) {
      const Sticks& part = run.finished(parts[i]).sticks();
      stick_kernels().routines->copy_cells({joined.sticks(), 0, 1, 0, int64_t(i) * step},
                                           {part, 0, 1, 0, 0}, 1, part.dims[2], part.dims[3]);
    }
  };
}

}  // namespace zgrad::nnpa
