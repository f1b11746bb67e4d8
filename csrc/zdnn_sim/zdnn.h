// libzdnn's types, constants and status codes, as far as the simulator models them.
#pragma once

#include <cstddef>
#include <cstdint>

#define ZDNN_API extern "C" __attribute__((visibility("default")))

// ZDNN_SIM_LIBRARY is the library's version as 0xMMmmpp. 1.0 lacks the functions that 1.1 added.
#define ZDNN_HAS_1_1 (ZDNN_SIM_LIBRARY >= 0x010100)

namespace zdnn {

enum Status : uint32_t {
  kOk = 0,
  kRangeViolation = 0x00020001,
  kInvalidShape = 0x00040001,
  kInvalidLayout = 0x00040002,
  kInvalidType = 0x00040003,
  kInvalidFormat = 0x00040004,
  kInvalidDirection = 0x00040005,
  kInvalidStridePadding = 0x00040007,
  kInvalidStrides = 0x00040008,
  kInvalidClippingValue = 0x0004000A,
  kInvalidAdjustmentFactor = 0x0004000B,
  kInvalidEpsilon = 0x0004000C,
  kInvalidOffset = 0x00040012,
  kAllocationFailure = 0x00100001,
  kInvalidBuffer = 0x00100002,
  kConvertFailure = 0x00100003,
  kInvalidState = 0x00100004,
  kUnavailableFunction = 0x000C0002,
  kExceedsMaxDim = 0x000C0012,
  kExceedsMaxSize = 0x000C0013,
  kMisalignedTensor = 0x000C0014,
  kMisalignedSaveArea = 0x000C0015,
  kFunctionCode0 = 0x000CF000,  // these mean what the function says they do
  kFunctionCode1 = 0x000CF001,
  kFunctionCode2 = 0x000CF002,
  kFunctionCode3 = 0x000CF003,
  kFunctionCode4 = 0x000CF004,
  kFatal = 0x00FF0001,  // the simulator's own: the real library would not have returned
};

enum Layout : uint32_t {
  k1D = 0,
  k2D = 1,
  k2DS = 2,
  k3D = 3,
  k3DS = 4,
  k4D = 6,
  kNHWC = 8,
  kHWCK = 11
};
enum Format : uint32_t { kFeature = 0, kKernel = 1, kWeights = 2 };
enum Type : uint32_t { kDLFloat16 = 0, kInt8 = 8, kBFloat = 253, kFP16 = 254, kFP32 = 255 };

enum Function {
  kAdd = 16,
  kSub = 17,
  kMul = 18,
  kDiv = 19,
  kMin = 20,
  kMax = 21,
  kLog = 32,
  kExp = 33,
  kSqrt = 34,
  kInvSqrt = 35,
  kRelu = 49,
  kTanh = 50,
  kSigmoid = 51,
  kSoftmax = 52,
  kGelu = 53,
  kBatchNorm = 64,
  kNorm = 67,
  kMaxPool = 80,
  kAveragePool = 81,
  kLstm = 96,
  kGru = 97,
  kConvolution = 112,
  kMatmul = 113,
  kMatmulBroadcast23 = 114,
  kMatmulBroadcast1 = 115,
  kTransform = 240,
};

struct Descriptor {
  Layout layout;
  Format format;
  Type type;
  uint32_t dim4, dim3, dim2, dim1;
};

struct ZTensor {
  Descriptor* pre_transformed_desc;
  Descriptor* transformed_desc;
  uint64_t buffer_size;
  void* buffer;
  bool is_transformed;
  char reserved[3];
  float rec_scale, offset;  // of quantized values; library 1.0 has only reserved bytes here
  char reserved2[20];
};

static_assert(sizeof(Descriptor) == 28 && sizeof(ZTensor) == 64);
static_assert(offsetof(ZTensor, buffer) == 24 && offsetof(ZTensor, is_transformed) == 32);

}  // namespace zdnn
