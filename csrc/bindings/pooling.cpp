#include <limits>
#include <tuple>

#include "bindings/arrays.h"
#include "bindings/bindings.h"

namespace zgrad {
namespace {

// For each axis: the input's length, and Taps's three arrays.
using Tables = std::vector<std::tuple<int64_t, Indices, Indices, ArrayOf<double>>>;

template <class To, class From>
std::vector<To> private_copy(const ArrayOf<From>& array) {
  require(array.ndim() == 1, "tables of one dimension");
  std::vector<To> items(array.size());
  for (size_t i = 0; i < items.size(); ++i) items[i] = array.items()[i * array.step(0)];
  return items;
}

// Checked copies of the tables, which no other thread can change between the check and the use.
class Sampling {
 public:
  Sampling(const Floats& input, const Tables& tables) : x(dense(input)), output(shape_of(x)) {
    const int axes = static_cast<int>(tables.size()), leading = static_cast<int>(x.ndim()) - axes;
    require(axes >= 1 && axes <= kAxes && leading >= 0, "a table for each of 1 to 3 axes");
    for (int d = 0; d < leading; ++d) args_.planes *= output[d];
    for (int d = 0; d < axes; ++d) {
      const auto& [length, starts, positions, weights] = tables[d];
      require(length == output[leading + d], "tables of the input's sizes");
      // Tasks share out the first axis, and the last is the innermost loop.
      Table& table = tables_[d == 1 && axes == 2 ? 2 : d];
      table = {length, private_copy<int64_t>(starts), private_copy<int64_t>(positions),
               private_copy<float>(weights)};
      table.check();
      output[leading + d] = static_cast<int64_t>(table.starts.size()) - 1;
    }
    for (int d = 0; d < kAxes; ++d) args_.axes[d] = tables_[d].taps();
  }

  void require_int32_positions() const {
    require(!x.size() || x.size() / args_.planes <= std::numeric_limits<int32_t>::max(),
            "planes of fewer than 2^31 elements");
  }

  template <class Kernel, class... Rest>
  void run(Kernel kernel, py::array out, const Rest&... rest) {
    args_.x = x.items(), args_.out = static_cast<float*>(out.mutable_data());
    launch(x.size() + out.size(), kernel, args_, rest...);
  }

  const Floats x;
  Shape output;

 private:
  struct Table {
    int64_t input = 1;
    std::vector<int64_t> starts{0, 1}, positions{0};
    std::vector<float> weights{1};

    Taps taps() const {
      return {input, static_cast<int64_t>(starts.size()) - 1, lasting(starts.data(), starts.size()),
              lasting(positions.data(), positions.size()), lasting(weights.data(), weights.size())};
    }
    void check() const {
      require(!starts.empty() && starts[0] == 0 && std::is_sorted(starts.begin(), starts.end()) &&
                  static_cast<size_t>(starts.back()) == positions.size() &&
                  weights.size() == positions.size(),
              "a table whose rows cover its entries");
      for (const int64_t position : positions)
        require(position >= 0 && position < input, "positions in range");
    }
  };

  Table tables_[kAxes];
  SamplingArgs args_{1, {}, nullptr, nullptr};
};

Floats resample(const Floats& x, const Tables& tables) {
  Sampling sampling(x, tables);
  if (!x.size()) return new_zeros(sampling.output);
  const Floats out = new_floats(sampling.output);
  if (out.size()) sampling.run(kernels().resample, out);
  return out;
}

py::array max_pool(const Floats& x, const Tables& tables, bool indices) {
  Sampling sampling(x, tables);
  if (indices) sampling.require_int32_positions();
  const py::array out =
      new_array(indices ? py::dtype::of<int32_t>() : py::dtype::of<float>(), sampling.output);
  require(x.size() || !out.size(), "something to take the largest of");
  if (out.size()) sampling.run(kernels().max_pool, out, indices);
  return out;
}

Floats max_pool_backward(const Floats& grad_out, const Floats& x, const Tables& tables) {
  Sampling sampling(x, tables);
  sampling.require_int32_positions();
  require(shape_of(grad_out) == sampling.output, "a gradient of the result's shape");
  if (!x.size() || !grad_out.size()) return new_zeros(shape_of(x));
  const Floats grad = dense(grad_out), out = new_floats(shape_of(x));
  sampling.run(kernels().max_pool_backward, out, grad.items());
  return out;
}

}  // namespace

void bind_pooling(py::module_& module) {
  module.def("resample", resample);
  module.def("max_pool", max_pool);
  module.def("max_pool_backward", max_pool_backward);
}

}  // namespace zgrad
