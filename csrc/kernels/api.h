// What the bindings and the kernels share: each kernel's arguments, and the table of entry points.
//
// Only plain data belongs here, since every ISA's build includes it (see simd/vector.h). Strides
// count elements. A buffer without strides is dense and row-major. Kernels trust their arguments.
#pragma once

#include <cstdint>

#include "kernels/spatial_api.h"
#include "kernels/stored_api.h"

namespace zgrad {

constexpr int kMaxDims = 64;  // NumPy's limit
constexpr int kMaxOperands = 12;

// One loop nest over several strided arrays of one shape: the inputs, then the outputs.
struct Walk {
  int dims;                 // at least 2, innermost first
  int64_t shape[kMaxDims];  // no zeros
  int64_t strides[kMaxDims][kMaxOperands];
  void* data[kMaxOperands];
};

struct MapKernel {
  const char* name;
  int inputs, outputs;
  void (*run)(const Walk&);
};

enum class Cast { kFloatToFloat16, kFloat16ToFloat, kFloatToBFloat16, kBFloat16ToFloat };

enum class Reduction { kSum, kSumOfSquares, kMax, kMin };

struct ReduceArgs {
  Reduction reduction;
  int64_t outer, length, inner;
  Items x;     // (outer, length, inner)
  float* out;  // (outer, inner)
};

struct Matrix {
  const float* data;
  int64_t row_stride, column_stride;
};

struct HalfMapArgs {
  MapKernel kernel;
  bool is_half[kMaxOperands];  // whether each of the walk's operands is bfloat16, or float
};

enum class Activation { kNone, kRelu, kGelu, kGeluTanh, kSilu, kSigmoid, kTanh };

struct BatchDim {
  int64_t size, a_stride, b_stride;
};

struct GemmArgs {
  int64_t batch, m, n, k;
  Stored a, b;                         // (m, k) and (k, n); only `b` may hold codes
  const float* bias;                   // (n), or null
  void* out;                           // (batch, m, n): a @ b + bias
  Format out_format = Format::kFloat;  // or kBFloat16; also that of `activated`
  bool rounds = false;                 // both factors to bfloat16; sums are always in float
  bool accumulate = false;             // add the product to `out`, in place of a bias
  Activation activation = Activation::kNone;
  void* activated = nullptr;           // (batch, m, n): activation(out), unless that is kNone
  BatchDim batch_dims[kMaxDims] = {};  // innermost first; their sizes multiply to `batch`
  int64_t bias_stride = 0;             // n, where the bias is (m, n)
};

struct SoftmaxArgs {
  int64_t rows, width;
  bool log;
  const float* x;     // (rows, width): the input going forward, the forward result going backward
  const float* grad;  // (rows, width), backward only
  float* out;         // (rows, width)
};

struct NormArgs {
  int64_t rows, width;
  bool centered;  // LayerNorm subtracts the mean; RMSNorm does not
  float eps;
  const float* x;              // (rows, width)
  const float *weight, *bias;  // (width), or null
  float* stats;                // (rows, 2): mean and 1 / deviation, which forward writes
  float* out;                  // (rows, width), forward only
  // Forward only: `width` where each row has a weight, or a bias, of its own.
  int64_t weight_stride = 0, bias_stride = 0;
};

struct NormGradients {
  const float* out;      // (rows, width)
  float* x;              // (rows, width), or null if unwanted
  float *weight, *bias;  // (width), or null if unwanted
};

struct EmbeddingArgs {
  int64_t count, vocabulary, width;
  const int64_t* ids;   // (count), each below `vocabulary`
  int64_t padding_id;   // gets no gradient
  const float* source;  // forward the table (vocabulary, width); backward a gradient (count, width)
  float* out;           // the other of those two shapes
};

struct ExpandArgs {
  int64_t count, vocabulary, width;
  const int64_t* ids;  // (count); one that is no row of the table gives NaN
  Stored table;        // (vocabulary, width)
  float* out;          // (count, width)
};

struct Dropout {
  uint64_t seed;
  double probability;
};

struct DropoutArgs {
  int64_t rows, width;
  Dropout dropout;
  Items x, out;  // (rows, width)
};

struct CrossEntropyArgs {
  int64_t rows, classes;
  Items logits;            // (rows, classes)
  const int64_t* targets;  // (rows), each a class or `ignored`
  int64_t ignored;
  const float* weight;  // (classes), or null
  float* stats;  // (rows, 2): the largest logit and the log-sum past it, which forward writes
};

struct LossGradientArgs {
  int64_t rows, classes;
  Items logits;            // (rows, classes), which become `factor` times the losses' gradient
  const int64_t* targets;  // (rows), each a class or `ignored`
  int64_t ignored;
  float factor;
  float* losses;  // (rows)
};

struct CtcArgs {
  int64_t time, batch, states;
  const float* emitted;                // (time, batch, states)
  const float* skips;                  // (batch, states)
  const int64_t *durations, *lengths;  // (batch); one that is out of range is clamped
  float* losses;                       // (batch)
  float* visits;                       // (time, batch, states) of zeros, or null if unwanted
};

struct ScanArgs {
  int64_t batch, length, heads, width, value_width;
  const float* state;                // (batch, heads, value_width, width)
  const float* value;                // (batch, length, heads, value_width)
  const float *query, *key, *decay;  // (batch, length, heads, width)
  const float *a, *b;                // likewise, or both null
};

// Each has the shape of its namesake. Those from `query` on start as zeros.
struct ScanGradients {
  const float *out, *last_state;
  float *state, *value, *query, *key, *decay, *a, *b;
};

// A (batch, heads, length, width) array whose last stride is 1.
struct Heads {
  void* data;
  int64_t batch_stride, head_stride, row_stride;
};

struct AttentionMask {
  const void* data;  // (batch, heads, queries, keys), or null
  bool is_boolean;   // bytes that are true where attending is allowed; otherwise floats to add
  int64_t batch_stride, head_stride, query_stride, key_stride;
};

struct AttentionArgs {
  int64_t batch, heads, kv_heads, queries, keys, width, value_width;
  Format format;  // of all Heads, here and in the gradients: kFloat or kBFloat16
  Heads query;    // (batch, heads, queries, width)
  Heads key;      // (batch, kv_heads, keys, width)
  Heads value;    // (batch, kv_heads, keys, value_width)
  AttentionMask mask;
  const int32_t* spans;  // (2, keys), or null: key k is seen by queries from [0][k] up to [1][k]
  bool causal;
  float scale;
  Dropout dropout;
  Heads out;     // (batch, heads, queries, value_width), which forward writes
  float* stats;  // (batch, heads, queries, 2): largest score and 1 / sum, which forward writes
  // Forward only, if its `out` is set: normalises each row of `out` while that is in the cache.
  NormArgs norm;
};

struct AttentionGradients {
  Heads out, query, key, value;
};

// All its Heads are of floats.
struct CachedAttentionArgs {
  int64_t batch, heads, kv_heads, room, width;
  Heads keys, values;        // (batch, kv_heads, room, width): the cache
  Heads query;               // (batch, heads, 1, width)
  Heads key, value;          // (batch, kv_heads, 1, width), which join the cache
  const int64_t* positions;  // (batch): where they do; one outside the room gives NaN
  int64_t window;            // how many of the newest keys are attended to
  float scale;
  float* out;  // (batch, heads, 1, width)
};

struct AdamWArgs {
  double step, lr, beta1, beta2, eps;
  double weight_decay;  // shrinks the parameter, as in AdamW
  double l2_penalty;    // joins the gradient, as in Adam
  bool maximize;
};

struct Kernels {
  const char* isa;
  const MapKernel* maps;
  int map_count;
  void (*half_map)(const Walk&, const HalfMapArgs&);
  void (*copy)(const Walk&, int item_bytes);
  void (*cast)(const Walk&, Cast);
  void (*reduce)(const ReduceArgs&);
  void (*gemm)(const GemmArgs&);
  void (*softmax)(const SoftmaxArgs&);
  void (*softmax_backward)(const SoftmaxArgs&);
  void (*normalize)(const NormArgs&);
  void (*normalize_backward)(const NormArgs&, const NormGradients&);
  void (*embedding)(const EmbeddingArgs&);
  void (*embedding_backward)(const EmbeddingArgs&);
  void (*expand_rows)(const ExpandArgs&);
  void (*dropout)(const DropoutArgs&);
  void (*cross_entropy)(const CrossEntropyArgs&, float* losses, float* shares);
  void (*cross_entropy_backward)(const CrossEntropyArgs&, const float* grad_losses, Items grad);
  void (*cross_entropy_to_gradient)(const LossGradientArgs&);
  void (*ctc)(const CtcArgs&);
  void (*attention)(const AttentionArgs&);
  void (*attention_backward)(const AttentionArgs&, const AttentionGradients&);
  void (*cached_attention)(const CachedAttentionArgs&);
  void (*adamw_step)(const Walk&, const AdamWArgs&);
  void (*convolution)(const ConvolutionArgs&, const float* bias, bool relu);
  void (*convolution_transposed)(const ConvolutionArgs&, const float* bias);
  void (*convolution_weight_gradient)(const ConvolutionArgs&);
  void (*resample)(const SamplingArgs&);
  void (*max_pool)(const SamplingArgs&, bool indices);
  void (*max_pool_backward)(const SamplingArgs&, Items grad);
  void (*channel_norm)(const ChannelNormArgs&, const float* bias, bool relu, Items out);
  void (*channel_norm_backward)(const ChannelNormArgs&, const ChannelNormGradients&);
  void (*l2_norm)(const L2NormArgs&);
  void (*lstm_step)(const StepArgs&);
  void (*lstm_step_backward)(const StepArgs&);
  void (*gru_step)(const StepArgs&);
  void (*gru_step_backward)(const StepArgs&);
  void (*linear_scan)(const ScanArgs&, float* out, float* last_state);
  void (*linear_scan_backward)(const ScanArgs&, const ScanGradients&);
  double (*multiply_adds)(int64_t rounds);
};

}  // namespace zgrad
