// Each function adds one family of definitions to the module. _native.pyi describes them all.
#pragma once

#include <pybind11/pybind11.h>

namespace zgrad {

void bind_storage(pybind11::module_& module);
void bind_dispatch(pybind11::module_& module);
void bind_program(pybind11::module_& module);
void bind_nnpa(pybind11::module_& module);
void bind_chain(pybind11::module_& module);
void bind_elementwise(pybind11::module_& module);
void bind_formats(pybind11::module_& module);
void bind_matmul(pybind11::module_& module);
void bind_int8(pybind11::module_& module);
void bind_layers(pybind11::module_& module);
void bind_attention(pybind11::module_& module);
void bind_convolution(pybind11::module_& module);
void bind_pooling(pybind11::module_& module);
void bind_channel_norm(pybind11::module_& module);
void bind_recurrent(pybind11::module_& module);

}  // namespace zgrad
