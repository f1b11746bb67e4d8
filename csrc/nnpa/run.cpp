#include "nnpa/run.h"

#include <algorithm>
#include <cmath>

namespace zgrad::nnpa {
namespace {

// A gradient is scaled so that its largest element is about 2 to this power. That leaves 2^25 above
// for its products and sums, and 2^39 below before anything underflows.
constexpr int kGradientExponent = 8;

float scale_for(const HostView& gradient) {
  const float largest = stick_kernels().largest_magnitude(gradient);
  if (!std::isfinite(largest)) throw Declined{Declined::kRange};
  int exponent;
  std::frexp(largest, &exponent);
  // Scaling far down would lose small elements before any check could see them.
  return std::ldexp(1.0f, std::clamp(kGradientExponent - exponent, -20, 126));
}

bool is_complete(const Form& form) {
  return std::find(form.tiles.begin(), form.tiles.end(), nullptr) == form.tiles.end();
}

bool is_untouched(const Form& form) {
  return std::none_of(form.tiles.begin(), form.tiles.end(), [](auto& tile) { return bool(tile); });
}

}  // namespace

Run::Run(const Plan& plan, const std::vector<Argument>& arguments, std::shared_ptr<Counts> counts,
         bool is_backward)
    : plan_(plan),
      arguments_(arguments),
      counts_(std::move(counts)),
      is_backward_(is_backward),
      sources_(plan.operands.size()),
      tensors_(plan.slots.size()),
      tickets_(plan.slots.size()),
      calls_(plan.overlaps) {}

void Run::find_operands() {
  for (int i = 0; i < static_cast<int>(sources_.size()); ++i) {
    const auto find = [&](const std::string& key) {  // which may be an earlier operand's
      for (int j = 0; j < i; ++j)
        if (address(j) == address(i) && sources_[j].form->tiling->key == key)
          return sources_[j].form;
      return residence(i).find(key, address(i));
    };
    const Plan::Operand& operand = plan_.operands[i];
    Source& source = sources_[i];
    if ((source.form = find(operand.tiling->key))) continue;
    source = {std::shared_ptr<Form>(new Form{operand.tiling, address(i)}), true};
    source.form->tiles.resize(operand.tiling->tiles.size());
  }
}

// This run's own operands count too, since they are kept only when it ends.
void Run::find_kin(int operand) {
  Source& source = sources_[operand];
  for (const bool transposed : {false, true}) {
    const std::string& key = source.form->tiling->rows_keys[transposed];
    if (key.empty()) return;
    source.kin = residence(operand).find_rows(key, address(operand));
    for (const Source& other : sources_) {
      const Form& form = *other.form;
      if (form.data == address(operand) && form.tiling->rows_keys[0] == key && is_complete(form))
        source.kin = other.form;
    }
    source.is_transposed = transposed;
    if (source.kin) return;
  }
}

// Only what this phase has done counts, so the verdict is the same while the other runs beside it.
void Run::weigh() {
  double seconds = plan_.seconds;
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Plan::Operand& operand = plan_.operands[i];
    if (!sources_[i].form->used_by[is_backward_]) {
      // Values that op after op asks for, as a frozen weight's are, share one conversion.
      seconds += operand.stick_seconds / residence(i).note_request(is_backward_);
    } else if (residence(i).is_pending()) {
      seconds -= operand.unstick_seconds;  // the CPU would need it
    }
  }
  if (seconds > *plan_.budget)
    throw Declined{Declined::kChoice, "the CPU is estimated to be faster"};
}

void Run::fill(int operand, int tile) {
  const Plan::Operand& wanted = plan_.operands[operand];
  const Source& source = sources_[operand];
  Form& form = *source.form;
  const bool is_first = is_untouched(form);
  if (is_first) find_kin(operand);
  std::shared_ptr<Tensor> tensor;
  if (source.kin) {
    const Converting converting(kRearrange, is_backward_, is_first);
    form.factor = source.kin->factor;
    tensor = source.kin->rearranged(*wanted.tiling, tile, source.is_transposed);
  } else {
    const Tiling::Tile& place = wanted.tiling->tiles[tile];
    tensor = std::make_shared<Tensor>(place.dims, place.layout);
    host(wanted.argument);
    if (wanted.scales >= 0) form.scales = reinterpret_cast<const float*>(host(wanted.scales));
    const Converting converting(kStick, is_backward_, is_first);
    if (is_first && wanted.tiling->is_scaled) form.factor = scale_for(form.transfer(0).host);
    tensor->stick(form.transfer(tile), wanted.tiling->converter);
    counts_->uploads += is_first;
    form.is_uploaded = true;
    if (residence(operand).has_uploaded(form.data, wanted.tiling->elements()))
      traffic.bytes_repeated += 2 * tensor->elements();
  }
  form.tiles[tile] = std::move(tensor);
}

Tensor& Run::tile(int slot) {
  const Plan::Slot& wanted = plan_.slots[slot];
  if (wanted.constant) return *wanted.constant;
  if (wanted.operand < 0) {
    if (!tensors_[slot]) tensors_[slot] = std::make_shared<Tensor>(wanted.dims, wanted.layout);
    return *tensors_[slot];
  }
  const Form& form = *sources_[wanted.operand].form;
  if (!form.tiles[wanted.tile]) fill(wanted.operand, wanted.tile);
  if (form.tiles[wanted.tile]->has_ninf()) throw Declined{Declined::kRange};
  return *(tensors_[slot] = form.tiles[wanted.tile]);
}

const Tensor& Run::finished(int slot) {
  calls_.wait(tickets_[slot]);
  return tile(slot);
}

char* Run::host(int argument) {
  arguments_[argument].residence->fetch();
  return arguments_[argument].data;
}

void* Run::work_area(int64_t bytes) {
  return work_areas_.emplace_back(std::make_unique<Pages>(bytes))->data();
}

void Run::keep_operands() {
  for (size_t i = 0; i < sources_.size(); ++i) {
    sources_[i].form->used_by[is_backward_] = true;
    if (sources_[i].is_new && is_complete(*sources_[i].form)) residence(i).keep(sources_[i].form);
  }
}

void Run::execute() {
  find_operands();
  if (plan_.budget) weigh();
  try {
    for (const Step& step : plan_.steps) step(*this);
    for (const Step& check : plan_.checks) check(*this);
    calls_.wait();
  } catch (const Declined&) {
    keep_operands();
    throw;
  }
  keep_operands();

  float factor = 1;  // a plan scales one array at most
  for (const Source& source : sources_)
    if (source.form->tiling->is_scaled) factor = source.form->factor;
  for (const Plan::Result& result : plan_.results) {
    const Argument& target = arguments_[result.argument];
    const std::shared_ptr<Form> form(
        new Form{result.tiling, target.data + result.offset, nullptr, factor});
    for (const int slot : result.slots) form->tiles.push_back(tensors_[slot]);
    target.residence->assign(form, result.adds, counts_, is_backward_);
  }
}

std::optional<Declined> attempt(const std::vector<std::shared_ptr<Plan>>& plans,
                                const std::vector<Argument>& arguments,
                                const std::shared_ptr<Counts>& counts, bool is_backward) {
  const auto is_resident = [&](const Plan::Operand& operand) {
    const Argument& array = arguments[operand.argument];
    return array.residence->find(operand.tiling->key, array.data + operand.offset) != nullptr;
  };
  const auto chosen = std::find_if(plans.begin(), plans.end() - 1, [&](const auto& plan) {
    if (plan->follows_first) return is_resident(plan->operands[0]);
    return std::any_of(plan->operands.begin(), plan->operands.end(), is_resident);
  });
  try {
    Run(**chosen, arguments, counts, is_backward).execute();
  } catch (const Declined& declined) {
    counts->reruns += declined.cause == Declined::kRange;
    counts->failures += declined.cause == Declined::kFailure;
    return declined;
  }
  ++counts->ops;
  return std::nullopt;
}

}  // namespace zgrad::nnpa
