// One direction of an LSTM or a GRU. The library makes a layer from the device's functions: one
// product with all the inputs, and for each step a product and the gates. Each rounds its result.
#include <algorithm>
#include <cmath>

#include "zdnn_sim/execute.h"

namespace zdnn {
namespace {

constexpr uint32_t kBackward = 1, kBothWays = 2;

struct Layer {
  const ZTensor *x, *hidden,
      *cell;  // (steps, batch, inputs), and (batch, width); a GRU has no cell
  const ZTensor *weights, *biases, *hidden_weights, *hidden_biases;  // gates padded to whole sticks
  uint32_t direction;
  ZTensor *outputs, *last_cell;
};

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// (m, k) @ (k, n) + (n)
std::vector<float> product(const float* a, const float* b, const float* bias, int64_t m, int64_t k,
                           int64_t n) {
  std::vector<float> out(m * n);
  multiply({1, m, n, k, {a, k, 1}, {b, n, 1}, bias, out.data()});
  std::transform(out.begin(), out.end(), out.begin(), rounded);
  return out;
}

Status run(const Layer& layer) {
  const bool is_lstm = layer.cell;
  require_function(is_lstm ? kLstm : kGru);
  check(layer.direction <= kBothWays, kInvalidDirection);
  const uint32_t steps = shape_of(layer.x).dim4, batch = shape_of(layer.x).dim2;
  const uint32_t inputs = shape_of(layer.x).dim1, width = shape_of(layer.hidden).dim1;
  const uint32_t padded = zgrad::round_up(width, 64), columns = (is_lstm ? 4 : 3) * padded;
  const auto is_state = [&](const ZTensor* state) { return has_dims(state, 1, 1, batch, width); };
  check_fatal(layer.direction != kBothWays && shape_of(layer.outputs).dim4 == steps,
              "a form of recurrent layer that the simulator lacks");
  check_fatal(shape_of(layer.x).dim3 == 1 && is_state(layer.hidden) &&
                  (!is_lstm || (is_state(layer.cell) && is_state(layer.last_cell))) &&
                  has_dims(layer.weights, 1, 1, inputs, columns) &&
                  has_dims(layer.hidden_weights, 1, 1, width, columns) &&
                  has_dims(layer.biases, 1, 1, 1, columns) &&
                  has_dims(layer.hidden_biases, 1, 1, 1, columns) &&
                  has_dims(layer.outputs, steps, 1, batch, width),
              "a recurrent layer whose operands do not fit");
  if (is_lstm) check_operand(layer.last_cell, kFeature);
  check(stick_bytes({kNHWC, kFeature, kDLFloat16, steps, 1, batch, columns}) <= machine().max_bytes,
        kExceedsMaxSize);  // of the first product

  bool ninf = false;
  const auto compute = [&](const auto& in, const Values& out) {
    const auto fresh = product(in[0], in[1], in[2], int64_t{steps} * batch, inputs, columns);
    const float* old = in[5];
    float* const cell = in[6];
    for (int64_t n = 0; n < steps; ++n) {
      const int64_t t = layer.direction == kBackward ? steps - 1 - n : n;
      const auto recalled = product(old, in[3], in[4], batch, width, columns);
      float* const hidden = out.data + t * batch * width;
      for (int64_t i = 0; i < int64_t{batch} * width; ++i) {
        const int64_t place = i / width * columns + i % width;
        const float *a = &fresh[t * batch * columns + place], *b = &recalled[place];
        const auto gate = [&](int g) { return a[g * padded] + b[g * padded]; };
        for (uint32_t g = 0; g < columns / padded; ++g) ninf |= std::isnan(gate(g));
        if (is_lstm) {  // forget, input, candidate, output
          const float kept = sigmoid(gate(0)) * cell[i] + sigmoid(gate(1)) * std::tanh(gate(2));
          hidden[i] = rounded(sigmoid(gate(3)) * std::tanh(kept));
          cell[i] = rounded(kept);
        } else {  // update, reset, candidate
          const float candidate = std::tanh(a[2 * padded] + sigmoid(gate(1)) * b[2 * padded]);
          hidden[i] = rounded(candidate + sigmoid(gate(0)) * (old[i] - candidate));
        }
      }
      old = hidden;
    }
    if (!is_lstm) return;
    ninf |= write_sticks(*layer.last_cell, cell);
    layer.last_cell->is_transformed = true;
  };
  const Status status =
      execute({layer.x, layer.weights, layer.biases, layer.hidden_weights, layer.hidden_biases,
               layer.hidden, is_lstm ? layer.cell : layer.hidden},
              layer.outputs, compute);
  return ninf ? kRangeViolation : status;
}

}  // namespace

ZDNN_API Status zdnn_lstm(const ZTensor* x, const ZTensor* hidden, const ZTensor* cell,
                          const ZTensor* weights, const ZTensor* biases,
                          const ZTensor* hidden_weights, const ZTensor* hidden_biases,
                          uint32_t direction, void*, ZTensor* outputs, ZTensor* last_cell) {
  return call([&] {
    return run({x, hidden, cell, weights, biases, hidden_weights, hidden_biases, direction, outputs,
                last_cell});
  });
}

ZDNN_API Status zdnn_gru(const ZTensor* x, const ZTensor* hidden, const ZTensor* weights,
                         const ZTensor* biases, const ZTensor* hidden_weights,
                         const ZTensor* hidden_biases, uint32_t direction, void*,
                         ZTensor* outputs) {
  return call([&] {
    return run({x, hidden, nullptr, weights, biases, hidden_weights, hidden_biases, direction,
                outputs, nullptr});
  });
}

}  // namespace zdnn
