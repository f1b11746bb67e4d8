// Noticing what the device has turned into zero, which it does without any status.
//
// Each check throws Declined, so that the CPU computes the op instead.
#pragma once

#include "nnpa/tensor.h"

namespace zgrad::nnpa {

// That no element was lost on its way to the device.
void check_whole(const Tensor& operand);

// Of an elementwise op. One that has a single operand gives it twice.
void check_elements(const Tensor& result, Zeros zeros, const Tensor& a, const Tensor& b);

void check_product(const Tensor& result, const Tensor& a, const Tensor& b, bool a_is_transposed,
                   bool b_is_transposed);
void check_convolution(const Tensor& result, const Tensor& x, const Tensor& filters, bool relu);
void check_average(const Tensor& result, const Tensor& x, int64_t taps);

}  // namespace zgrad::nnpa
