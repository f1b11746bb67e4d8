// One ISA's build of every kernel. Its table is the only symbol that it exports.
#include "kernels/attention/backward.h"
#include "kernels/attention/cached.h"
#include "kernels/attention/forward.h"
#include "kernels/convolution/convolution.h"
#include "kernels/convolution/weights.h"
#include "kernels/elementwise/adamw.h"
#include "kernels/elementwise/copy.h"
#include "kernels/elementwise/half_maps.h"
#include "kernels/elementwise/maps.h"
#include "kernels/gemm/gemm.h"
#include "kernels/layers/channel_norm.h"
#include "kernels/layers/cross_entropy.h"
#include "kernels/layers/ctc.h"
#include "kernels/layers/dropout.h"
#include "kernels/layers/embedding.h"
#include "kernels/layers/l2_norm.h"
#include "kernels/layers/layer_norm.h"
#include "kernels/layers/linear_scan.h"
#include "kernels/layers/pooling.h"
#include "kernels/layers/recurrent.h"
#include "kernels/layers/softmax.h"
#include "kernels/peak.h"
#include "kernels/reduce.h"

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
  kernels.ctc = ctc;
  kernels.attention = attention;
  kernels.attention_backward = attention_backward;
  kernels.cached_attention = cached_attention;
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
  kernels.linear_scan = linear_scan;
  kernels.linear_scan_backward = linear_scan_backward;
  kernels.multiply_adds = multiply_adds;
  return kernels;
}

}  // namespace

extern constexpr Kernels ZGRAD_ISA_TABLE = table();

}  // namespace zgrad
