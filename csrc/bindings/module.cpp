#include <pybind11/stl.h>

#include "bindings/bindings.h"
#include "runtime/isa.h"
#include "runtime/memory.h"
#include "runtime/threads.h"

namespace py = pybind11;

PYBIND11_MODULE(_native, module) {
  using namespace zgrad;
  module.def("runnable_isas", runnable_isas);
  module.def("select_isa", select_isa);
  module.def("selected_isa", [] { return kernels().isa; });
  module.def("thread_count", thread_count);
  module.def("set_thread_count", set_thread_count);
  module.def("take_largest_job", take_largest_job);
  module.def("multiply_adds", [](int64_t rounds) { return kernels().multiply_adds(rounds); });
  module.def("empty_cache", empty_cache);
  module.def("memory_use", [] {
    const MemoryUse use = memory_use();
    return py::make_tuple(use.live_bytes, use.peak_bytes, use.cached_bytes);
  });
  bind_storage(module);
  bind_dispatch(module);
  bind_program(module);
  bind_nnpa(module);
  bind_chain(module);
  bind_elementwise(module);
  bind_formats(module);
  bind_matmul(module);
  bind_int8(module);
  bind_layers(module);
  bind_attention(module);
  bind_convolution(module);
  bind_pooling(module);
  bind_channel_norm(module);
  bind_recurrent(module);
}
