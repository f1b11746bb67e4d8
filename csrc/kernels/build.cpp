// One ISA's build of every kernel. Its table is the only symbol that it exports.
#include "kernels/adamw.h"
#include "kernels/attention_backward.h"
#include "kernels/attention_forward.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/gemm.h"
#include "kernels/normalize.h"
#include "kernels/reduce.h"
#include "kernels/softmax.h"

namespace zgrad {
namespace {

// Evaluated by the compiler: no code of this unit may run before its ISA has been checked.
constexpr Kernels table() {
  Kernels kernels{};
  kernels.isa = ZGRAD_ISA_NAME;
  kernels.maps = kMapKernels;
  kernels.map_count = sizeof kMapKernels / sizeof *kMapKernels;
  kernels.copy = copy;
  kernels.cast = cast;
  kernels.reduce = reduce;
  kernels.gemm = gemm;
  kernels.softmax = softmax;
  kernels.softmax_backward = softmax_backward;
  kernels.normalize = normalize;
  kernels.normalize_backward = normalize_backward;
  kernels.embedding = embedding;
  kernels.embedding_backward = embedding_backward;
  kernels.dropout = dropout;
  kernels.cross_entropy = cross_entropy;
  kernels.cross_entropy_backward = cross_entropy_backward;
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
  kernels.adamw_step = adamw_step;
  return kernels;
}

}  // namespace

extern constexpr Kernels ZGRAD_ISA_TABLE = table();

}  // namespace zgrad
