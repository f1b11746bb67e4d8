// What the NNPA's bindings need of a Storage.
#pragma once

#include <pybind11/numpy.h>

#include "nnpa/residence.h"

namespace zgrad {

const std::shared_ptr<nnpa::Residence>& residence_of(const pybind11::array& array);

// Bytes from an array's first element to the end of its last.
int64_t span_of(const pybind11::array& array);

// Fills an array's memory, if only the device has its values. It passes over anything else.
void fetch_from_device(pybind11::handle argument);

}  // namespace zgrad
