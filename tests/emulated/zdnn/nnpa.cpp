// The NNPA's functions that zgrad reaches through libzdnn, an element at a time.
#include "nnpa.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "numbers.h"

// On the machine, operands that disagree end the process too.
#define REQUIRE(condition) \
  ((condition) ? void() : (std::fputs("NNPA: not so: " #condition "\n", stderr), std::abort()))

namespace {

// clang-format off
enum Function {
  kQuery = 0, kAdd = 16, kSub, kMul, kDiv, kMin, kMax, kLog = 32, kExp, kSqrt, kInverseSqrt,
  kRelu = 49, kTanh, kSigmoid, kSoftmax, kGelu, kBatchNorm = 64, kMoments, kLayerNorm, kNorm,
  kMaxPool = 80, kAveragePool, kLstm = 96, kGru, kConvolution = 112, kMatmul, kMatmulSharedRight,
  kMatmulSharedLeft, kTransform = 240, kReduce,
};
constexpr Function kOnZ16[] = {
  kQuery, kAdd, kSub, kMul, kDiv, kMin, kMax, kLog, kExp, kRelu, kTanh, kSigmoid, kSoftmax,
  kBatchNorm, kMaxPool, kAveragePool, kLstm, kGru, kConvolution, kMatmul, kMatmulSharedRight,
};
constexpr Function kNewOnZ17[] = {
  kSqrt, kInverseSqrt, kGelu, kMoments, kLayerNorm, kNorm, kMatmulSharedLeft, kTransform, kReduce,
};
// clang-format on
enum Format : uint8_t { kFeatures = 0, kFilters = 1, kWeights = 2, kPlain = 31 };
enum Type : uint8_t { kDLFloat = 0, kFloat = 6, kInt8 = 8 };
enum Response : uint16_t {
  kNoSuchFormat = 1,
  kNoSuchFunction = 2,
  kTooLong = 0x12,
  kMisaligned = 0x14
};

using Index = std::array<uint32_t, 4>;  // dim4 to dim1

const bool is_z17 = std::strcmp(std::getenv("NNPA_GENERATION"), "z17") == 0;
const Index longest =
    is_z17 ? Index{32768, 32768, 1 << 20, 1 << 21} : Index{32768, 32768, 32768, 32768};

struct Descriptor {
  Format format;
  Type type;
  alignas(8) Index dims;
  void* data;

  uint64_t sticks_across() const {
    const uint64_t cells = type == kInt8 && format == kFeatures ? 128 : 64;
    return (dims[3] + cells - 1) / cells;
  }
  uint64_t sticks_down() const { return ((dims[2] - 1) / (format == kWeights ? 64 : 32) + 1) * 32; }
  uint64_t bytes() const { return 128 * sticks_across() * sticks_down() * dims[0] * dims[1]; }

  template <class Cell>
  Cell& at(const Index& index) const {
    const auto [n, h, row, column] = index;
    if (format == kPlain)
      return static_cast<Cell*>(
          data)[((uint64_t{n} * dims[1] + h) * dims[2] + row) * dims[3] + column];
    // A stick of weights holds two rows, whose elements alternate.
    const uint64_t rows = format == kWeights ? 2 : 1, cells = 128 / sizeof(Cell) / rows;
    const uint64_t slab =
        format == kFilters ? column / cells * dims[0] + n : n * sticks_across() + column / cells;
    const uint64_t stick = (slab * dims[1] + h) * sticks_down() + row / rows;
    return static_cast<Cell*>(data)[(stick * cells + column % cells) * rows + row % rows];
  }
};

struct Block {
  uint16_t version;
  uint8_t unused[54];
  void* save_area;
  Descriptor outputs[4], inputs[6];
  uint32_t parameters[16];
};
static_assert(offsetof(Block, inputs) == 192 && offsetof(Block, parameters) == 384);

struct Abilities {
  uint8_t functions[32], versions[16];
  uint16_t types;
  uint32_t formats, unused, longest;
  uint64_t most_bytes;
  uint16_t conversions, more_unused[7];
  Index each_longest;
  uint8_t rest[152];
};
static_assert(sizeof(Abilities) == 256 && offsetof(Abilities, each_longest) == 88);

Abilities abilities() {
  Abilities found = {};
  const auto list = [&](Function code) { found.functions[code / 8] |= 128 >> code % 8; };
  std::for_each(std::begin(kOnZ16), std::end(kOnZ16), list);
  if (is_z17) std::for_each(std::begin(kNewOnZ17), std::end(kNewOnZ17), list);
  found.versions[0] = is_z17 ? 0xc0 : 0x80;
  found.types = is_z17 ? 0x82a0 : 0x8000;
  found.formats = is_z17 ? 0xe0000001 : 0xc0000000;
  found.longest = longest[0];
  found.most_bytes = 1ul << 32;
  found.conversions = 0x6000;
  found.each_longest = is_z17 ? longest : Index{};
  return found;
}

template <class Visit>
void for_each_index(const Index& dims, Visit visit) {
  for (uint32_t n = 0; n < dims[0]; ++n)
    for (uint32_t h = 0; h < dims[1]; ++h)
      for (uint32_t i = 0; i < dims[2]; ++i)
        for (uint32_t j = 0; j < dims[3]; ++j) visit(Index{n, h, i, j});
}

struct Values {
  Index dims;
  std::vector<float> dense;

  float operator[](const Index& at) const {
    return dense[((uint64_t{at[0]} * dims[1] + at[1]) * dims[2] + at[2]) * dims[3] + at[3]];
  }
};

float sigmoid(float x) { return 1 / (1 + std::exp(-double{x})); }

// How a window moves along one side of an image. Strides of zero ask for a single place.
struct Side {
  uint32_t length, taps, stride;
  bool is_padded;

  uint32_t places() const { return stride ? (length - (is_padded ? 1 : taps)) / stride + 1 : 1; }
  bool fits() const { return stride ? is_padded || taps <= length : taps == length && !is_padded; }
  // At or past `length` if it lies in the padding.
  uint32_t position(uint32_t place, uint32_t tap) const {
    const uint32_t reach = (places() - 1) * stride + taps;
    return place * stride + tap - (std::max(reach, length) - length) / 2;
  }
};

// One run of the instruction. It ends early by throwing a Response.
class Operation : public Converter {
 public:
  Operation(Function function, const Block& block) : function_(function), block_(block) {}

  void run() {
    switch (function_) {
      case kAdd: return zip([](float a, float b) { return a + b; });
      case kSub: return zip([](float a, float b) { return a - b; });
      case kMul: return zip([](float a, float b) { return a * b; });
      case kDiv: return zip([](float a, float b) { return a / b; });
      case kMin: return zip(fminf);
      case kMax: return zip(fmaxf);
      case kLog: return map(logf);
      case kExp: return map(expf);
      case kSqrt: return map(sqrtf);
      case kTanh: return map(tanhf);
      case kSigmoid: return map(sigmoid);
      case kInverseSqrt: return map([&](float x) { return 1 / std::sqrt(x + number(0)); });
      case kGelu:
        return map([](double x) { return x * sigmoid(1.5957691216 * x * (1 + 0.044715 * x * x)); });
      case kRelu:
        return map([most = number(0) ? number(0) : INFINITY, slope = version() ? number(1) : 0](
                       float x) { return x < 0 ? x * slope + 0.0f : std::min(x, most); });
      case kSoftmax: return softmax();
      case kBatchNorm: return scale_and_shift();
      case kNorm: return distance();
      case kMaxPool:
      case kAveragePool: return pool();
      case kConvolution: return convolve();
      case kLstm:
      case kGru: return gates();
      case kMatmul:
      case kMatmulSharedRight:
      case kMatmulSharedLeft: return matmul();
      case kTransform: return transform();
      default: REQUIRE(!"a function that zgrad calls");
    }
  }

  int version() const { return block_.version & 127; }

 private:
  float number(int i) { return from_dlfloat(block_.parameters[i]); }
  const Index& result_dims() const { return block_.outputs[0].dims; }

  static void check(const Descriptor& tensor, Format format, Type type) {
    for (int i = 0; i < 4; ++i)
      if (tensor.dims[i] == 0 || tensor.dims[i] > longest[i]) throw kTooLong;
    if (format != kPlain && reinterpret_cast<uintptr_t>(tensor.data) % 4096) throw kMisaligned;
    REQUIRE(tensor.format == format && tensor.type == type);
  }

  Values read(int i, Format format = kFeatures, Type type = kDLFloat) {
    const Descriptor& tensor = block_.inputs[i];
    check(tensor, format, type);
    REQUIRE(tensor.data != block_.outputs[0].data);
    Values values{tensor.dims, {}};
    for_each_index(tensor.dims, [&](const Index& at) {
      values.dense.push_back(type == kInt8    ? tensor.at<int8_t>(at)
                             : type == kFloat ? tensor.at<float>(at)
                                              : from_dlfloat(tensor.at<uint16_t>(at)));
    });
    return values;
  }

  Values read_rows(int i, uint32_t stack, uint32_t columns) {
    REQUIRE((block_.inputs[i].dims == Index{stack, 1, 1, columns}));
    return read(i);
  }

  // The padding is undefined, so it becomes NINF, which whoever reads it will notice.
  template <class Formula>
  void write(const Index& dims, Formula formula, int i = 0) {
    const Descriptor& tensor = block_.outputs[i];
    check(tensor, kFeatures, kDLFloat);
    REQUIRE(tensor.dims == dims);
    std::memset(tensor.data, 0xff, tensor.bytes());
    for_each_index(dims,
                   [&](const Index& at) { tensor.at<uint16_t>(at) = to_dlfloat(formula(at)); });
  }

  template <class Formula>
  void map(Formula formula) {
    const Values x = read(0);
    write(x.dims, [&](const Index& at) { return formula(x[at]); });
  }

  template <class Formula>
  void zip(Formula formula) {
    const Values a = read(0), b = read(1);
    REQUIRE(a.dims == b.dims);
    write(a.dims, [&](const Index& at) { return formula(a[at], b[at]); });
  }

  void softmax() {
    const Values x = read(0);
    REQUIRE(x.dims[1] == 1 && block_.parameters[0] <= 1 && block_.parameters[1] == 0);
    REQUIRE(block_.save_area && reinterpret_cast<uintptr_t>(block_.save_area) % 4096 == 0);
    std::memset(block_.save_area, 0xff, 8192);
    double largest = 0, sum = 0;
    const float* next = x.dense.data();
    write(x.dims, [&](const Index& at) {
      if (at[3] == 0) {
        largest = *std::max_element(next, next + x.dims[3]), sum = 0;
        for (uint32_t j = 0; j < x.dims[3]; ++j) sum += std::exp(*next++ - largest);
      }
      const double shifted = x[at] - largest;
      return block_.parameters[0] ? shifted - std::log(sum) : std::exp(shifted) / sum;
    });
  }

  void scale_and_shift() {
    const Values x = read(0), scale = read_rows(1, 1, x.dims[3]),
                 shift = read_rows(2, 1, x.dims[3]);
    write(x.dims, [&](const Index& at) { return x[at] * scale.dense[at[3]] + shift.dense[at[3]]; });
  }

  void distance() {
    const Values a = read(0), b = read(1);
    REQUIRE(a.dims == b.dims && a.dims[1] == 1);
    write({a.dims[0], 1, a.dims[2], 1}, [&](Index at) {
      double sum = 0;
      for (; at[3] < a.dims[3]; ++at[3]) sum += std::pow(a[at] - b[at], 2);
      return std::sqrt(sum);
    });
  }

  // Each result is formula(at, taps), where a tap is a pixel's index and its place in the window.
  template <class Formula>
  void slide(const Values& x, uint32_t height, uint32_t width, uint32_t channels, Formula formula) {
    const bool is_padded = block_.parameters[0] & 7;
    const Side down{x.dims[1], height, block_.parameters[2], is_padded};
    const Side across{x.dims[2], width, block_.parameters[1], is_padded};
    const bool pools = function_ != kConvolution;
    REQUIRE(down.fits() && across.fits() && !down.stride == !across.stride);
    REQUIRE(std::max(down.stride, across.stride) <= (pools ? 30u : 13u));
    REQUIRE(std::max(height, width) <= (down.stride ? 64u : pools ? 1024u : 448u));
    write({x.dims[0], down.places(), across.places(), channels}, [&](const Index& at) {
      std::vector<std::pair<Index, Index>> taps;
      for_each_index({height, width, 1, 1}, [&](const Index& tap) {
        const Index pixel{at[0], down.position(at[1], tap[0]), across.position(at[2], tap[1]),
                          at[3]};
        if (pixel[1] < down.length && pixel[2] < across.length) taps.emplace_back(pixel, tap);
      });
      return formula(at, taps);
    });
  }

  void pool() {
    const Values x = read(0);
    slide(x, block_.parameters[4], block_.parameters[3], x.dims[3],
          [&](const Index&, const auto& taps) {
            float largest = -INFINITY, sum = 0;
            for (const auto& [pixel, tap] : taps)
              largest = std::max(largest, x[pixel]), sum += x[pixel];
            return function_ == kMaxPool ? largest : sum / taps.size();
          });
  }

  void convolve() {
    const Values x = read(0), filters = read(1, kFilters), bias = read_rows(2, 1, filters.dims[3]);
    const auto [height, width, inputs, outputs] = filters.dims;
    REQUIRE(inputs == x.dims[3] && block_.parameters[3] == 0);
    slide(x, height, width, outputs, [&](const Index& at, const auto& taps) {
      float sum = bias.dense[at[3]];
      for (auto [pixel, tap] : taps)
        for (pixel[3] = 0; pixel[3] < x.dims[3]; ++pixel[3])
          sum += x[pixel] * filters[{tap[0], tap[1], pixel[3], at[3]}];
      return block_.parameters[0] >> 4 ? std::max(sum, 0.0f) : sum;
    });
  }

  // An LSTM's gates are forget, input, candidate and output; a GRU's, update, reset and candidate.
  void gates() {
    const Values fresh = read(0), recalled = read(1), old = read(2);
    const Index dims{function_ == kLstm ? 4u : 3u, 1, old.dims[2], old.dims[3]};
    REQUIRE(fresh.dims == dims && recalled.dims == dims && old.dims[0] * old.dims[1] == 1);
    const auto of_gate = [](uint32_t gate, Index at) { return at[0] = gate, at; };
    const auto sum = [&](uint32_t gate, const Index& at) {
      return fresh[of_gate(gate, at)] + recalled[of_gate(gate, at)];
    };
    if (function_ == kGru)
      return write(old.dims, [&](const Index& at) {
        const float update = sigmoid(sum(0, at)), reset = sigmoid(sum(1, at));
        const float candidate = std::tanh(fresh[of_gate(2, at)] + reset * recalled[of_gate(2, at)]);
        return (1 - update) * candidate + update * old[at];
      });
    const auto cell = [&](const Index& at) {
      return sigmoid(sum(0, at)) * old[at] + sigmoid(sum(1, at)) * std::tanh(sum(2, at));
    };
    write(old.dims, [&](const Index& at) { return sigmoid(sum(3, at)) * std::tanh(cell(at)); });
    write(old.dims, cell, 1);
  }

  void matmul() {
    const bool in_integers = block_.inputs[1].type == kInt8;
    const Type type = in_integers ? kInt8 : kDLFloat;
    const Values a = read(0, kFeatures, type),
                 b = read(1, in_integers ? kWeights : kFeatures, type);
    const uint32_t flips = version() ? block_.parameters[1] : 0;
    const auto flipped = [](Index at, bool flips) {
      return flips ? Index{at[0], at[1], at[3], at[2]} : at;
    };
    const uint32_t stack = result_dims()[0], rows = result_dims()[2], columns = result_dims()[3];
    const uint32_t left = function_ == kMatmulSharedLeft ? 1 : stack;
    const uint32_t right = function_ == kMatmulSharedRight ? 1 : stack;
    const uint32_t depth = flipped(a.dims, flips & 1)[3];
    REQUIRE((flipped(a.dims, flips & 1) == Index{left, 1, rows, depth}));
    REQUIRE((flipped(b.dims, flips & 2) == Index{right, 1, depth, columns}));
    REQUIRE(block_.parameters[0] == 0 && (!in_integers || (version() && !flips)));
    const Values bias = read_rows(2, right, columns);
    // The parameters are the reciprocals of the scales of a, b and the result.
    const double scale = in_integers ? number(6) / (number(2) * number(4)) : 1;
    write({stack, 1, rows, columns}, [&](const Index& at) {
      double sum = 0;
      for (uint32_t k = 0; k < depth; ++k)
        sum += a[flipped({at[0] % left, 0, at[2], k}, flips & 1)] *
               b[flipped({at[0] % right, 0, k, at[3]}, flips & 2)];
      return sum * scale + bias[{at[0] % right, 0, 0, at[3]}];
    });
  }

  void transform() {
    constexpr uint32_t kStick = 2, kUnstick = 129;
    constexpr float kLargest = 8573157376.0f;
    const uint32_t operation = block_.parameters[0] & 255, saturates = block_.parameters[0] >> 31;
    if (operation == kStick) {
      const Values x = read(0, kPlain, kFloat);
      return write(x.dims, [&](const Index& at) {
        return saturates && std::isfinite(x[at]) ? std::clamp(x[at], -kLargest, kLargest) : x[at];
      });
    }
    const Values x = read(0);
    check(block_.outputs[0], kPlain, kFloat);
    REQUIRE(operation == kUnstick && result_dims() == x.dims);
    std::copy(x.dense.begin(), x.dense.end(), static_cast<float*>(block_.outputs[0].data));
  }

  const Function function_;
  const Block& block_;
};

}  // namespace

Outcome run_nnpa(int function, void* parameter_block) {
  const Abilities found = abilities();
  if (function == kQuery) return std::memcpy(parameter_block, &found, sizeof found), Outcome{};
  if (!(found.functions[function / 8] & 128 >> function % 8)) return {kNoSuchFunction, false};
  Operation operation(static_cast<Function>(function), *static_cast<Block*>(parameter_block));
  if (operation.version() > is_z17) return {kNoSuchFormat, false};
  try {
    operation.run();
  } catch (Response response) {
    return {response, false};
  }
  return {0, (operation.flags & (kInvalid | kOverflow)) != 0};
}
