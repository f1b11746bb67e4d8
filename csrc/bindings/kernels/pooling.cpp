#include <limits>
#include <tuple>

#include "bindings/bindings.h"
#include "bindings/formats.h"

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
  Sampling(const py::array& input, const Tables& tables)
      : x(dense_array(input)), output(shape_of(x)) {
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
    args_.out = {out.mutable_data(), out.itemsize() == 2 ? Format::kBFloat16 : Format::kFloat};
    launch(x.size() + out.size(), kernel, args_, rest...);
  }

  const py::array x;
  Shape output;

 private:
  struct Table {
    int64_t input = 1;
    std::vector<int64_t> starts{0, 1}, positions{0};
    std::vector<float> weights{1};

    Taps taps() const {
      return {input, static_cast<int64_t>(starts.size()) - 1,
              persistent(starts.data(), starts.size()),
              persistent(positions.data(), positions.size()),
              persistent(weights.data(), weights.size())};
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
  SamplingArgs args_{1, {}, items_of(x), {}};
};

py::array resample(const py::array& x, const Tables& tables) {
  Sampling sampling(x, tables);
  if (!x.size()) return new_zeros(x.dtype(), sampling.output);
  const py::array out = new_array(x.dtype(), sampling.output);
  if (out.size()) sampling.run(kernels().resample, out);
  return out;
}

py::array max_pool(const py::array& x, const Tables& tables, bool indices) {
  Sampling sampling(x, tables);
  if (indices) sampling.require_int32_positions();
  const py::array out = new_array(indices ? py::dtype::of<int32_t>() : x.dtype(), sampling.output);
  require(x.size() || !out.size(), "something to take the largest of");
  if (out.size()) sampling.run(kernels().max_pool, out, indices);
  return out;
}

py::array max_pool_backward(const py::array& grad_out, const py::array& x, const Tables& tables) {
  Sampling sampling(x, tables);
  sampling.require_int32_positions();
  require_same_format(grad_out, x);
  require(shape_of(grad_out) == sampling.output, "a gradient of the result's shape");
  if (!x.size() || !grad_out.size()) return new_zeros(x.dtype(), shape_of(x));
  const py::array grad = dense_array(grad_out), out = new_array(x.dtype(), shape_of(x));
  sampling.run(kernels().max_pool_backward, out, items_of(grad));
  return out;
}

}  // namespace

void bind_pooling(py::module_& module) {
  module.def("resample", resample);
  module.def("max_pool", max_pool);
  module.def("max_pool_backward", max_pool_backward);
}

}  // namespace zgrad
