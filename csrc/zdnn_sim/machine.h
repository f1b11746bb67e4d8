// The machine being modelled, and how a call fails.
#pragma once

#include <new>

#include "zdnn_sim/zdnn.h"

namespace zdnn {

struct Machine {
  int generation;        // 16 or 17; any earlier one has no NNPA
  uint32_t max_dims[4];  // dim1 to dim4
  uint64_t max_bytes;    // of a tensor, with its padding
  bool rounds_products;  // whether a matmul rounds each product before it sums in float32

  bool has_function(int code) const;
  bool has_format(int format) const { return format >= 0 && format <= generation - 16; }
};

const Machine& machine();

// A call ends early by throwing its Status.
inline void check(bool holds, Status otherwise) {
  if (!holds) throw otherwise;
}

// For what would kill the process, or silently give garbage, on the device. The fault is printed
// and counted, and the call returns kFatal.
void check_fatal(bool holds, const char* fault);

// Fatal without an NNPA. kUnavailableFunction unless this one has the function and block format.
void require_function(Function function, int format = 0);

// Throws the failure that zdnn_sim_fail_after has planned, if its time has come.
void count_call();

// Runs a call's body, which returns or throws a Status. No exception may reach a C caller.
template <class Body>
Status call(Body body) {
  try {
    count_call();
    return body();
  } catch (Status status) {
    return status;
  } catch (const std::bad_alloc&) {
    return kAllocationFailure;
  }
}

}  // namespace zdnn
