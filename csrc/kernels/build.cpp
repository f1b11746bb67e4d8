// One ISA's build of every kernel. Its table is the only symbol that it exports.
#include "kernels/adamw.h"
#include "kernels/attention_backward.h"
#include "kernels/attention_forward.h"
#include "kernels/channel_norm.h"
#include "kernels/convolution.h"
#include "kernels/convolution_weights.h"
#include "kernels/copy.h"
#include "kernels/cross_entropy.h"
#include "kernels/dropout.h"
#include "kernels/elementwise.h"
#include "kernels/embedding.h"
#include "kernels/gemm.h"
#include "kernels/half_maps.h"
#include "kernels/l2_norm.h"
#include "kernels/normalize.h"
#include "kernels/peak.h"
#include "kernels/pooling.h"
#include "kernels/recurrent.h"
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
  kernels.half_map = half_map<>;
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
  kernels.expand_rows = expand_rows;
  kernels.dropout = dropout;
  kernels.cross_entropy = cross_entropy;
  kernels.cross_entropy_backward = cross_entropy_backward;
  kernels.cross_entropy_to_gradient = cross_entropy_to_gradient;
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
  kernels.adamw_step = adamw_step;
  kernels.convolution = convolution;
  kernels.convolution_transposed = convolution_transposed;
  kernels.convolution_weight_gradient = convolution_weight_gradient;
  kernels.resample = resample;
  kernels.max_pool = max_pool;
  kernels.max_pool_backward = max_pool_backward;
  kernels.channel_norm = channel_norm;
  kernels.channel_norm_backward = channel_norm_backward;
  kernels.l2_norm = l2_norm;
  kernels.lstm_step = lstm_step;
  kernels.lstm_step_backward = lstm_step_backward;
  kernels.gru_step = gru_step;
  kernels.gru_step_backward = gru_step_backward;
  kernels.multiply_adds = multiply_adds;
  return kernels;
}

}  // namespace

extern constexpr Kernels ZGRAD_ISA_TABLE = table();

}  // namespace zgrad
