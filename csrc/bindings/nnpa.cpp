// Writing the NNPA's plans, and running them. backends/nnpa/builder.py checks what goes into one.
#include "bindings/arrays.h"
#include "bindings/bindings.h"
#include "bindings/nnpa_routines.h"
#include "bindings/residence.h"
#include "nnpa/run.h"
#include "nnpa/underflow.h"

namespace zgrad::nnpa {
namespace {

template <class T>
using Shared = std::shared_ptr<T>;
template <class T>
using Class = py::class_<T, Shared<T>>;

using TileFields = std::tuple<Dims, Dims, uint32_t>;

Tiling new_tiling(std::string key, std::array<std::string, 2> rows_keys, int element, Dims dims,
                  const Shape& sizes, const Shape& strides, const std::vector<TileFields>& tiles,
                  bool is_scaled, int64_t dense_bytes, std::pair<uintptr_t, uintptr_t> converter) {
  const int row_dims = static_cast<int>(sizes.size());
  require(row_dims > 0 && row_dims <= kMaxRowDims && strides.size() == sizes.size() + 1,
          "a few dimensions of rows, and a stride for each and for the columns");
  HostView view{nullptr, Element(element), nullptr, {}, strides.back(), dims[2], row_dims, {}, {}};
  std::copy(dims.begin(), dims.end(), view.dims);
  std::copy(sizes.begin(), sizes.end(), view.row_sizes);
  std::copy(strides.begin(), strides.end() - 1, view.row_strides);
  Tiling tiling{
      key, rows_keys, view, {}, is_scaled, dense_bytes, {converter.first, converter.second}};
  for (const auto& [origin, size, layout] : tiles) {
    for (const int d : {0, 3})
      require(origin[d] >= 0 && origin[d] + size[d] <= dims[d], "tiles inside the array");
    tiling.tiles.push_back({origin, size, Layout(layout)});
  }
  return tiling;
}

// Bytes from a view's first element to the end of its last.
int64_t reach_of(const HostView& view) {
  int64_t elements = 1 + (view.dims[3] - 1) * view.column_stride;
  for (int d = 0; d < view.row_dims; ++d) elements += (view.row_sizes[d] - 1) * view.row_strides[d];
  const int bits = view.element == Element::kFloat  ? 32
                   : view.element == Element::kInt8 ? 8
                   : view.element == Element::kInt4 ? 4
                                                    : 16;
  return (elements * bits + 7) / 8;
}

void reach(Plan& plan, size_t argument, int64_t bytes) {
  if (argument >= plan.reaches.size()) plan.reaches.resize(argument + 1);
  plan.reaches[argument] = std::max(plan.reaches[argument], bytes);
}

int add_slot(Plan& plan, Plan::Slot slot) {
  plan.slots.push_back(std::move(slot));
  return static_cast<int>(plan.slots.size()) - 1;
}

// Returns the first of its tiles' slots.
int add_operand(Plan& plan, int argument, int64_t offset, int scales, Shared<Tiling> tiling) {
  const int operand = static_cast<int>(plan.operands.size()), count = tiling->tiles.size();
  reach(plan, argument, offset + reach_of(tiling->view));
  plan.operands.push_back({argument, scales, offset, tiling});
  for (int tile = 0; tile < count; ++tile) add_slot(plan, {operand, tile});
  return static_cast<int>(plan.slots.size()) - count;
}

void add_result(Plan& plan, int argument, int64_t offset, Shared<Tiling> tiling,
                std::vector<int> slots, bool adds) {
  require(slots.size() == tiling->tiles.size(), "a slot for each tile");
  reach(plan, argument, offset + reach_of(tiling->view));
  plan.results.push_back({argument, offset, tiling, std::move(slots), adds});
}

void set_estimates(Plan& plan, double budget, double seconds,
                   const std::vector<std::pair<double, double>>& conversions) {
  require(conversions.size() == plan.operands.size(), "estimates for each operand");
  plan.budget = budget;
  plan.seconds = seconds;
  for (size_t i = 0; i < conversions.size(); ++i)
    std::tie(plan.operands[i].stick_seconds, plan.operands[i].unstick_seconds) = conversions[i];
}

// A pointer is a slot, or None, or minus the bytes of a work area.
void add_call(Plan& plan, const Function& function, const py::list& arguments,
              std::vector<int> outputs) {
  require(arguments.size() == function.signature.size(), "an argument for each parameter");
  std::vector<Word> fixed;
  std::vector<std::pair<size_t, int64_t>> pointers;
  for (const py::handle argument : arguments) {
    const char kind = function.signature[fixed.size()];
    if (kind == 'p' && !argument.is_none())
      pointers.emplace_back(fixed.size(), argument.cast<int64_t>());
    fixed.push_back(kind == 'p'   ? Word(nullptr)
                    : kind == 'f' ? Word(argument.cast<float>())
                                  : Word(static_cast<uint32_t>(argument.cast<int64_t>())));
  }
  plan.steps.push_back([=](Run& run) {
    std::vector<Word> words = fixed;
    for (const auto& [place, number] : pointers)
      words[place] = number < 0 ? run.work_area(-number) : &run.tile(number).handle;
    const int64_t ticket = run.calls().start(function, std::move(words));
    for (const int slot : outputs) run.note_filling(slot, ticket);
  });
}

void bind_checks(Class<Plan>& plans) {
  plans.def("check_whole", [](Plan& plan, int x) {
    plan.steps.push_back([=](Run& run) { check_whole(run.tile(x)); });
  });
  plans.def("check_elements", [](Plan& plan, int y, int zeros, int a, int b) {
    plan.checks.push_back(
        [=](Run& run) { check_elements(run.finished(y), Zeros(zeros), run.tile(a), run.tile(b)); });
  });
  plans.def("check_product", [](Plan& plan, int y, int a, int b, bool flip_a, bool flip_b) {
    plan.checks.push_back([=](Run& run) {
      check_product(run.finished(y), run.tile(a), run.tile(b), flip_a, flip_b);
    });
  });
  plans.def("check_convolution", [](Plan& plan, int y, int x, int filters, bool relu) {
    plan.checks.push_back([=](Run& run) {
      check_convolution(run.finished(y), run.tile(x), run.tile(filters), relu);
    });
  });
  plans.def("check_average", [](Plan& plan, int y, int x, int64_t taps) {
    plan.checks.push_back([=](Run& run) { check_average(run.finished(y), run.tile(x), taps); });
  });
}

// The plans for one problem.
struct Plans {
  std::vector<Shared<Plan>> choices;

  std::vector<Argument> bind(const py::list& values) const {
    std::vector<Argument> arguments(values.size());
    std::vector<int64_t> spans(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (!py::isinstance<py::array>(values[i])) continue;
      const py::array array(values[i]);
      arguments[i] = {static_cast<char*>(const_cast<void*>(array.data())), residence_of(array)};
      spans[i] = span_of(array);
    }
    for (const auto& plan : choices) {
      require(plan->reaches.size() <= spans.size() &&
                  std::equal(plan->reaches.begin(), plan->reaches.end(), spans.begin(),
                             std::less_equal<>()),
              "the arrays that its plan was written for");
    }
    return arguments;
  }
};

// Where a program's device calls are counted. While there is nowhere, the CPU computes them all.
struct Ledger {
  Shared<Counts> counts;
};

// Of a captured call's latest run.
struct Outcome {
  std::optional<Declined> declined;
};

std::optional<Declined> run_now(const Plans& plans, const py::list& values, Shared<Counts> counts,
                                bool is_backward) {
  require(counts && !capture, "somewhere to count, and no capture");
  const std::vector<Argument> arguments = plans.bind(values);
  const InterpreterUnlocked unlocked;
  return attempt(plans.choices, arguments, counts, is_backward);
}

// The launches that `fallback` makes run only if the device declines.
Shared<Outcome> capture_run(const Plans& plans, const py::list& values, Shared<Ledger> ledger,
                            bool is_backward, const py::function& fallback) {
  require(capture && ledger, "a capture and a ledger");
  auto& launches = capture->launches;
  const size_t first = launches.size();
  fallback();
  std::vector<std::function<void()>> on_cpu(launches.begin() + first, launches.end());
  launches.resize(first);
  const auto outcome = std::make_shared<Outcome>();
  launches.push_back([=, arguments = plans.bind(values)] {
    outcome->declined = ledger->counts
                            ? attempt(plans.choices, arguments, ledger->counts, is_backward)
                            : Declined{Declined::kChoice, "offload is turned off"};
    if (!outcome->declined) return;
    for (const auto& launch : on_cpu) launch();
  });
  return outcome;
}

// For a tensor that is a tiling's only tile.
Transfer transfer_of(const Tensor& tensor, const Shared<Tiling>& tiling, const py::array& array) {
  const int64_t* const dims = tensor.sticks().dims;
  require(tiling->tiles.size() == 1 && std::equal(dims, dims + 4, tiling->tiles[0].dims.begin()) &&
              reach_of(tiling->view) <= span_of(array) && tiling->view.element < Element::kInt8,
          "floats of the tensor's shape");
  return Form{tiling, const_cast<void*>(array.data())}.transfer(0);
}

void bind_tensors(py::module_& module) {
  Class<Tiling>(module, "Tiling", py::is_final()).def(py::init(&new_tiling));
  Class<Tensor>(module, "DeviceTensor", py::is_final())
      .def(py::init([](Dims dims, uint32_t layout) {
        require(*std::min_element(dims.begin(), dims.end()) > 0, "a tensor that is not empty");
        return std::make_shared<Tensor>(dims, Layout(layout));
      }))
      .def("address", [](Tensor& tensor) { return reinterpret_cast<uintptr_t>(&tensor.handle); })
      .def("stick",
           [](Tensor& tensor, Shared<Tiling> tiling, const py::array& array, bool saturates) {
             Transfer transfer = transfer_of(tensor, tiling, array);
             transfer.saturates = saturates;
             tensor.encode(transfer);
           })
      .def("unstick", [](const Tensor& tensor, Shared<Tiling> tiling, const py::array& array) {
        require(array.writeable(), "a writable target");
        tensor.decode(transfer_of(tensor, tiling, array));
      });
}

void bind_plans(py::module_& module) {
  Class<Function>(module, "DeviceFunction", py::is_final())
      .def(py::init<std::string, uintptr_t, std::string>());
  Class<Plan> plans(module, "Plan", py::is_final());
  plans.def(py::init<>())
      .def_readwrite("overlaps", &Plan::overlaps)
      .def_readwrite("follows_first", &Plan::follows_first)
      .def("reach", reach)
      .def("estimate", set_estimates)
      .def("operand", add_operand)
      .def("constant", [](Plan& plan, Shared<Tensor> x) { return add_slot(plan, {-1, 0, x}); })
      .def("temporary",
           [](Plan& plan, Dims dims, uint32_t layout) {
             return add_slot(plan, {-1, 0, nullptr, dims, Layout(layout)});
           })
      .def("call", add_call)
      .def("result", add_result);
  bind_checks(plans);
  bind_routines(module, plans);
  Class<Plans>(module, "Plans", py::is_final())
      .def(py::init([](std::vector<Shared<Plan>> choices) {
        require(!choices.empty(), "a plan");
        return Plans{std::move(choices)};
      }))
      .def("run", run_now)
      .def("capture", capture_run);
}

void bind_reports(py::module_& module) {
  Class<Declined>(module, "Declined", py::is_final())
      .def_property_readonly("cause", [](const Declined& x) { return static_cast<int>(x.cause); })
      .def_readonly("reason", &Declined::reason)
      .def_readonly("status", &Declined::status);
  Class<Outcome>(module, "Outcome", py::is_final())
      .def_property_readonly("declined", [](const Outcome& x) { return x.declined; });
  Class<Ledger>(module, "Ledger", py::is_final())
      .def(py::init<>())
      .def_readwrite("counts", &Ledger::counts);

  Class<Counts> counts(module, "Counts", py::is_final());
  counts.def(py::init<>());
  for (const auto& [name, field] : {std::pair{"ops", &Counts::ops},
                                    {"uploads", &Counts::uploads},
                                    {"downloads", &Counts::downloads},
                                    {"reruns", &Counts::reruns},
                                    {"failures", &Counts::failures}}) {
    counts.def_property(
        name, [field = field](const Counts& x) { return (x.*field).load(); },
        [field = field](Counts& x, int64_t value) { x.*field = value; });
  }

  module.def("device_traffic", [] {
    return std::vector<int64_t>{
        traffic.bytes_in,           traffic.bytes_out, traffic.bytes_repeated,
        traffic.bytes_rearranged,   traffic.calls,     traffic.busy_nanoseconds,
        traffic.waiting_nanoseconds};
  });
  module.def("take_conversions", [] {
    py::list taken;
    for (int kind = 0; kind < kConversions; ++kind) {
      for (const bool is_backward : {false, true}) {
        const Spent own = std::exchange(spent[kind][is_backward], {});
        if (own.count) taken.append(py::make_tuple(kind, is_backward, own.count, own.seconds));
      }
    }
    return taken;
  });
  module.def("add_workers", add_workers);
}

}  // namespace
}  // namespace zgrad::nnpa

void zgrad::bind_nnpa(py::module_& module) {
  nnpa::bind_tensors(module);
  nnpa::bind_reports(module);
  nnpa::bind_plans(module);
  // For programs: before a host kernel reads an array, and after it has written one.
  module.def("launch_fetch", [](const py::array& array) {
    launch(0, [residence = residence_of(array)] { residence->fetch(); });
  });
  module.def("launch_forget", [](const py::array& array) {
    launch(0, [residence = residence_of(array)] { residence->forget(); });
  });
  module.def("vacate", [](const py::array& array) { return residence_of(array)->vacate(); });
}
