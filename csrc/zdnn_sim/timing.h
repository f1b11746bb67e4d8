// Holding a call for as long as a model says that the device would take.
//
// The model is onnx-mlir's published fits, and no measurement of zgrad's. ZGRAD_SIM_HOLD, or
// zdnn_sim_hold, gives the multiple of it to hold each call for. Zero, the default, holds none.
#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>

#include "runtime/alone.h"
#include "zdnn_sim/zdnn.h"

namespace zdnn {

// The function that this thread's call has asked the machine for.
inline thread_local Function current_function;

// Lives while an op computes, which then takes no core but the caller's, as the instruction does.
// It ends by sleeping for what is left of the modelled time.
class Hold {
 public:
  Hold(std::initializer_list<const ZTensor*> inputs, const ZTensor& output);
  ~Hold();

 private:
  std::optional<zgrad::WorkingAlone> alone_;
  std::chrono::steady_clock::time_point end_;
};

}  // namespace zdnn
