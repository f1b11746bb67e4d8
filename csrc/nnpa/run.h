// A plan is how one problem runs on the device. Python writes it once, and a Run carries it out.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "nnpa/calls.h"
#include "nnpa/residence.h"

namespace zgrad::nnpa {

class Run;
using Step = std::function<void(Run&)>;

// One of the kernel's arrays, or of its results.
struct Argument {
  char* data;
  std::shared_ptr<Residence> residence;
};

struct Plan {
  struct Operand {
    int argument, scales;  // `scales` is the argument that has those of codes, or else -1
    int64_t offset;        // in bytes
    std::shared_ptr<const Tiling> tiling;
    double stick_seconds = 0, unstick_seconds = 0;
  };
  // A tensor that steps can name: an operand's tile, a constant, or else what a step fills.
  struct Slot {
    int operand = -1, tile = 0;
    std::shared_ptr<Tensor> constant = nullptr;
    Dims dims = {};
    Layout layout = {};
  };
  struct Result {
    int argument;
    int64_t offset;
    std::shared_ptr<const Tiling> tiling;
    std::vector<int> slots;
    bool adds;
  };

  std::vector<int64_t> reaches;  // the bytes that each argument must span
  std::vector<Operand> operands;
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<Step> checks;  // which run once every step has started its calls
  std::vector<Result> results;
  bool follows_first = false;  // whether only its first operand counts towards choosing it
  bool overlaps = false;       // whether the feeder makes the calls
  // If there are estimates: the most seconds that it may take, and those without any upload.
  std::optional<double> budget;
  double seconds = 0;
};

class Run {
 public:
  Run(const Plan& plan, const std::vector<Argument>& arguments, std::shared_ptr<Counts> counts,
      bool is_backward);

  // Throws Declined, having written no argument.
  void execute();

  // For steps

  // Converted or allocated when it is first asked for.
  Tensor& tile(int slot);
  // The same, once the call that fills it is over.
  const Tensor& finished(int slot);
  void note_filling(int slot, int64_t ticket) { tickets_[slot] = ticket; }

  // An argument's address, with its values fetched.
  char* host(int argument);

  // Memory that lasts as long as the run.
  void* work_area(int64_t bytes);

  Residence& residence_of(int argument) const { return *arguments_[argument].residence; }
  Counts& counts() const { return *counts_; }
  Calls& calls() { return calls_; }
  bool is_backward() const { return is_backward_; }

 private:
  struct Source {
    std::shared_ptr<Form> form;
    bool is_new = false;
    std::shared_ptr<Form> kin = nullptr;  // from whose cells it is made, if not from the host's
    bool is_transposed = false;           // from those
  };

  void find_operands();
  void find_kin(int operand);
  void weigh();
  void fill(int operand, int tile);
  void keep_operands();
  void* address(int operand) const {
    return arguments_[plan_.operands[operand].argument].data + plan_.operands[operand].offset;
  }
  Residence& residence(int operand) const {
    return *arguments_[plan_.operands[operand].argument].residence;
  }

  const Plan& plan_;
  const std::vector<Argument>& arguments_;
  const std::shared_ptr<Counts> counts_;
  const bool is_backward_;
  std::vector<Source> sources_;
  std::vector<std::shared_ptr<Tensor>> tensors_;
  std::vector<int64_t> tickets_;
  std::vector<std::unique_ptr<Pages>> work_areas_;
  Calls calls_;  // last, so that it waits before anything is freed
};

// Runs the first of the plans that has an operand on the device, or else the last. Returns why the
// CPU must compute the op, if it must.
std::optional<Declined> attempt(const std::vector<std::shared_ptr<Plan>>& plans,
                                const std::vector<Argument>& arguments,
                                const std::shared_ptr<Counts>& counts, bool is_backward);

}  // namespace zgrad::nnpa
